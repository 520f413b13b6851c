#include "hub/http/http.hpp"

namespace peftrun::hub {

std::unique_ptr<HttpClient> open_http_client(const HubSettings& /*settings*/) { return nullptr; }

}  // namespace peftrun::hub
