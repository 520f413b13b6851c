#pragma once

#include <string>

#include "hub/http/url.hpp"

namespace peftrun::hub {

// The proxy that the environment sets for an address, by the rules of huggingface_hub's HTTP client; empty
// for none. libcurl's own rules leave out HTTP_PROXY, and ports, schemes and wildcards in no_proxy. The
// ranges of IP addresses in no_proxy are left to libcurl.
std::string proxy_for(const Url& url);

}  // namespace peftrun::hub
