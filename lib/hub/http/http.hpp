#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "hub/http/url.hpp"
#include "hub/hub.hpp"

namespace peftrun::hub {

// The hub could not be reached, or did not answer as a working hub does.
class NetworkError : public RunError {
 public:
  // `wait_seconds` is the pause that the server asked for.
  static NetworkError passing(std::string_view cause, double wait_seconds = 0) {
    return {cause, true, wait_seconds};
  }
  static NetworkError lasting(std::string_view cause) { return {cause, false, 0}; }

  bool may_pass() const { return may_pass_; }
  double wait_seconds() const { return wait_seconds_; }

 private:
  NetworkError(std::string_view cause, bool may_pass, double wait_seconds)
      : RunError("{}", cause), may_pass_(may_pass), wait_seconds_(wait_seconds) {}

  bool may_pass_;
  double wait_seconds_;
};

enum class Method { kGet, kHead, kPost, kPut };

// What a request sends. It is read piece by piece, and from its start again if the connection is renewed.
struct RequestBody {
  int64_t size = 0;
  std::function<void(int64_t offset, std::span<char> piece)> read;  // May throw, which ends the transfer.

  static RequestBody of(std::string text) {
    const auto held = std::make_shared<const std::string>(std::move(text));
    return {std::ssize(*held), [held](int64_t offset, std::span<char> piece) {
              held->copy(piece.data(), piece.size(), offset);
            }};
  }
};

struct Request {
  Method method = Method::kGet;
  Url url;
  std::vector<std::string> headers;    // "Name: value".
  double timeout_seconds = 0;          // The longest silence.
  RequestBody body;                    // Of a POST or a PUT.
  std::function<bool()> is_abandoned;  // Asked about once a second; a yes ends the transfer.
};

struct Response {
  int status = 0;
  std::map<std::string, std::string> headers;  // Names are in lower case.
  std::string complaint;                       // The start of a failure's body. It may echo a secret.

  bool succeeded() const { return status >= 200 && status < 300; }
  // Whether the server said "not now" rather than "no".
  bool may_pass() const { return status >= 500 || status == 429 || status == 408; }

  // Empty if absent.
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string() : found->second;
  }
};

// Takes the body of a successful response, piece by piece. It may throw, which ends the transfer.
using BodySink = std::function<void(const Response&, std::string_view)>;

class HttpClient {
 public:
  virtual ~HttpClient() = default;

  // One exchange: no redirect is followed and nothing is retried. Throws NetworkError.
  virtual Response send(const Request& request, const BodySink& sink) = 0;
};

// Null in a build without libcurl.
std::unique_ptr<HttpClient> open_http_client(const HubSettings& settings);

}  // namespace peftrun::hub
