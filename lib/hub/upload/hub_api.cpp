#include "hub/upload/hub_api.hpp"

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

#include "core/units.hpp"
#include "hub/http/retry.hpp"
#include "hub/remote.hpp"

namespace peftrun::hub {
namespace {

constexpr int kMostUploadRedirects = 5;
constexpr double kLeastUploadPatienceSeconds = 120;  // The hub may take that long over a commit.

std::string words_of(const Reply& reply) {
  const Json body = Json::parse(reply.complaint, nullptr, false);
  for (const char* place : {"/error", "/message", "/errors/0/message"}) {
    const Json::json_pointer pointer(place);
    if (body.is_object() && body.contains(pointer) && body[pointer].is_string()) return body[pointer];
  }
  return reply.header("x-error-message");
}

}  // namespace

Json Reply::json() const {
  Json value = Json::parse(succeeded() ? body : complaint, nullptr, false);
  if (!value.is_object()) throw NetworkError::lasting(origin + " does not answer as the hub does");
  return value;
}

HubApi::HubApi(HubSettings settings) : settings_(std::move(settings)), http_(open_http_client(settings_)) {
  if (!http_) throw InputError("this peftrun was built without PEFTRUN_HUB, so it cannot upload");
  if (!settings_.offline_by.empty()) throw InputError("{} is set; unset it to upload", settings_.offline_by);
  endpoint_ = parse_endpoint(settings_.endpoint);
  if (settings_.token.empty()) {
    throw InputError(
        "an upload needs a token that may write; make one at {}, and set HF_TOKEN or run `hf auth login`",
        address("/settings/tokens").text());
  }
}

Url HubApi::given_address(std::string text) const {
  const std::string usual = HubSettings().endpoint + "/";
  if (text.starts_with(usual)) text = address("/").text() + text.substr(usual.size());
  const std::optional<Url> url = Url::parse(text);
  if (!url) throw NetworkError::lasting(endpoint_.origin + " gave an unusable address");
  return *url;
}

Reply HubApi::call(Method method, const Url& url, const Json& body, const char* type) {
  return call({.method = method,
               .url = url,
               .headers = {fmt::format("Content-Type: {}", type), fmt::format("Accept: {}", type)},
               .body = RequestBody::of(body.dump(-1, ' ', false, Json::error_handler_t::replace))});
}

Reply HubApi::send(Request request, bool with_token) {
  request.timeout_seconds = std::max(settings_.timeout_seconds, kLeastUploadPatienceSeconds);
  for (int redirects = 0; redirects <= kMostUploadRedirects; ++redirects) {
    with_token = with_token && request.url.origin == endpoint_.origin;
    Request hop = request;
    if (with_token) hop.headers.push_back("Authorization: Bearer " + settings_.token);
    std::string body;
    Response response = http_->send(hop, [&](const Response&, std::string_view bytes) {
      body += bytes;
      if (std::ssize(body) > 64 * kMiB) throw NetworkError::lasting("the answer has no end");
    });
    if (response.may_pass()) {
      throw NetworkError::passing(
          fmt::format("{} answered with HTTP {}", request.url.origin, response.status),
          requested_wait(response, std::time(nullptr)));
    }
    // Only these two keep the method and the body.
    const bool is_moved = response.status == 307 || response.status == 308 ||
                          (request.method == Method::kGet && response.status / 100 == 3);
    const std::optional<Url> next = is_moved ? request.url.follow(response.header("location")) : std::nullopt;
    if (!next) return {std::move(response), request.url.origin, std::move(body)};
    request.url = *next;
  }
  throw NetworkError::lasting(fmt::format("{} redirects without end", endpoint_.origin));
}

std::string HubApi::quote(std::string words) const {
  constexpr size_t kLongest = 300;
  for (size_t at = 0; (at = words.find(settings_.token, at)) != std::string::npos; at += 3)
    words.replace(at, settings_.token.size(), "***");
  // An address may hold a signature.
  if (const size_t link = words.find("://"); link != std::string::npos)
    words.resize(std::min(words.find('?', link), words.size()));
  return words.substr(0, std::min(words.find('\n'), kLongest));
}

Reply HubApi::require(Reply reply, const std::string& task) const {
  if (reply.succeeded()) return reply;
  const bool is_hub = reply.origin == endpoint_.origin;
  const std::string words = is_hub ? quote(words_of(reply)) : "";
  const std::string refusal = fmt::format("cannot {}: {} answered with HTTP {}{}", task, reply.origin,
                                          reply.status, words.empty() ? "" : " (" + words + ")");
  if (is_hub && reply.status == 401) {
    throw InputError("{}; the token in {} is not valid, so make a new one at {}", refusal,
                     settings_.token_source, address("/settings/tokens").text());
  }
  if (is_hub && (reply.status == 403 || reply.status == 404)) {
    throw InputError("{}; check the owner's name, and that the token in {} may write there", refusal,
                     settings_.token_source);
  }
  throw RunError("{}; put that right, and run the same command again", refusal);
}

}  // namespace peftrun::hub
