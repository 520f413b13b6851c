#pragma once

#include <memory>
#include <string>

#include "core/json.hpp"
#include "hub/http/http.hpp"

namespace peftrun::hub {

struct Reply : Response {
  std::string origin;  // Who gave it, after redirects.
  std::string body;

  // Throws NetworkError if it is no JSON object.
  Json json() const;
};

// Requests that write to the hub. Each call is one attempt, which throws NetworkError if that fails in a way
// that may pass.
class HubApi {
 public:
  // Sends nothing. Throws InputError if there is no token, or the network is turned off.
  explicit HubApi(HubSettings settings);

  const HubSettings& settings() const { return settings_; }
  Url address(const std::string& path) const { return {endpoint_.origin, endpoint_.path + path}; }
  // An address that the hub gave. Behind a mirror it still names huggingface.co.
  Url given_address(std::string text) const;

  // With the token, which goes to the endpoint's origin alone.
  Reply call(Request request) { return send(std::move(request), /*with_token=*/true); }
  Reply call(Method method, const Url& url, const Json& body, const char* type = "application/json");
  // For a signed address, wherever it is.
  Reply call_without_token(Request request) { return send(std::move(request), /*with_token=*/false); }

  // Returns a reply that succeeded. `task` is such as "create me/model".
  Reply require(Reply reply, const std::string& task) const;
  // The hub's own words, made fit for a message.
  std::string quote(std::string words) const;

 private:
  Reply send(Request request, bool with_token);

  HubSettings settings_;
  std::unique_ptr<HttpClient> http_;
  Url endpoint_;
};

}  // namespace peftrun::hub
