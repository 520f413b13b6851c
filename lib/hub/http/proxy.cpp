#include "hub/http/proxy.hpp"

#include <cstdlib>
#include <sstream>

#include "core/strings.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

// The name in lower case wins, even with an empty value.
std::string either_case(const char* upper) {
  for (const std::string& name : {lower_case(upper), std::string(upper)}) {
    if (const char* value = std::getenv(name.c_str())) return value;
  }
  return {};
}

// The parts of [SCHEME://]HOST[:PORT].
struct Place {
  std::string_view scheme;
  std::string_view host;
  std::string_view port;

  explicit Place(std::string_view text) : host(text) {
    if (const size_t end = host.find("://"); end != std::string_view::npos) {
      scheme = host.substr(0, end);
      host.remove_prefix(end + 3);
    }
    if (host.ends_with('/')) host.remove_suffix(1);
    if (const size_t colon = host.rfind(':');
        colon != std::string_view::npos && parse_count(host.substr(colon + 1))) {
      port = host.substr(colon + 1);
      host = host.substr(0, colon);
    }
  }
};

bool matches(const Place& pattern, const Place& place) {
  const std::string_view port = !place.port.empty() ? place.port : place.scheme == "https" ? "443" : "80";
  if (!pattern.scheme.empty() && pattern.scheme != "all" && pattern.scheme != place.scheme) return false;
  if (!pattern.port.empty() && pattern.port != port) return false;
  if (pattern.host == "*") return true;
  const std::string domain(pattern.host.substr(pattern.host.starts_with('*') ? 1 : 0));
  if (domain.starts_with('.')) return place.host.ends_with(domain);
  return !domain.empty() && (place.host == domain || place.host.ends_with("." + domain));
}

}  // namespace

std::string proxy_for(const Url& url) {
  const Place place(url.origin);
  std::istringstream exceptions(lower_case(either_case("NO_PROXY")));
  for (std::string entry; std::getline(exceptions, entry, ',');) {
    if (matches(Place(trim(entry)), place)) return {};
  }
  const std::string proxy = either_case(place.scheme == "https" ? "HTTPS_PROXY" : "HTTP_PROXY");
  return proxy.empty() ? either_case("ALL_PROXY") : proxy;
}

}  // namespace peftrun::hub
