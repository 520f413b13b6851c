#include "hub/http/http.hpp"

namespace peftrun::hub {

std::unique_ptr<HttpClient> open_http_client(const HubSettings& /*settings*/) { return nullptr; }

std::optional<Url> Url::parse(std::string_view /*text*/) { return std::nullopt; }

std::optional<Url> Url::follow(std::string_view location) const { return parse(location); }

}  // namespace peftrun::hub
