#include "report/trackers/mlflow_server.hpp"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "core/encodings.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"
#include "hub/names.hpp"
#include "report/trackers/remote_run.hpp"

namespace peftrun {
namespace {

constexpr double kMlflowSilenceSeconds = 60;
constexpr int64_t kLongestMlflowAnswer = 16 * kMiB;

std::string percent_decode(const std::string& text) {
  const auto is_digit = [&](size_t at) {
    return at < text.size() && std::isxdigit(static_cast<unsigned char>(text[at])) != 0;
  };
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '%' || !is_digit(at + 1) || !is_digit(at + 2)) {
      decoded += text[at];
      continue;
    }
    decoded += static_cast<char>(std::stoi(text.substr(at + 1, 2), nullptr, 16));
    at += 2;
  }
  return decoded;
}

// Removes USER:PASSWORD@ from the address, and returns the two. If they hold a slash, it is unclear where the
// host is, so no address is left.
std::string take_login(std::string& uri) {
  const size_t scheme_end = uri.find("://");
  const size_t end = uri.rfind('@');
  if (scheme_end == std::string::npos || end == std::string::npos) return {};
  const size_t start = scheme_end + 3;
  if (end < start || uri.find('/', start) < end) {
    uri.clear();
    return {};
  }
  const std::string login = uri.substr(start, end - start);
  uri.erase(start, end + 1 - start);
  return percent_decode(login) + (login.find(':') == std::string::npos ? ":" : "");
}

std::optional<std::string> header_variable(const char* name) {
  const std::string value(hub::trim(environment_variable(name).value_or("")));
  if (std::ranges::any_of(value, [](unsigned char letter) { return std::iscntrl(letter) != 0; }))
    throw InputError("{} holds a line break or another control character; correct it", name);
  return value.empty() ? std::nullopt : std::optional(value);
}

// In the order of MLflow's client.
std::optional<std::string> mlflow_authorization(const std::string& login) {
  if (!login.empty()) return "Basic " + to_base64(login);
  const auto user = environment_variable("MLFLOW_TRACKING_USERNAME");
  const auto password = environment_variable("MLFLOW_TRACKING_PASSWORD");
  if (user && password) return "Basic " + to_base64(*user + ":" + *password);
  if (const auto token = header_variable("MLFLOW_TRACKING_TOKEN")) return "Bearer " + *token;
  if (user || password)
    throw InputError("MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD go together; set both");
  return std::nullopt;
}

void refuse_other_logins() {
  for (const char* name : {"MLFLOW_TRACKING_INSECURE_TLS", "MLFLOW_TRACKING_CLIENT_CERT_PATH",
                           "MLFLOW_TRACKING_AWS_SIGV4", "MLFLOW_TRACKING_AUTH"}) {
    if (is_one_of(lower_case(environment_variable(name).value_or("0")), {"0", "false"})) continue;
    throw InputError(
        "{} is set, which peftrun does not support; unset it, and use a token or a password, and "
        "MLFLOW_TRACKING_SERVER_CERT_PATH for a certificate of your own",
        name);
  }
}

HubSettings mlflow_certificates() {
  HubSettings settings;
  for (const char* name :
       {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "MLFLOW_TRACKING_SERVER_CERT_PATH"}) {
    if (const auto path = environment_variable(name)) settings.ca_bundle = *path;
  }
  return settings;
}

// Such as RESOURCE_DOES_NOT_EXIST. The server's other words are never quoted: they may echo a password.
std::string mlflow_error_code(const hub::Response& response) {
  const Json body = Json::parse(response.complaint, nullptr, false);
  if (!body.is_object() || !body.value("error_code", Json()).is_string()) return {};
  const std::string code = body["error_code"];
  return code.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_") == std::string::npos ? code : "";
}

}  // namespace

MlflowServer::MlflowServer() : http_(hub::open_http_client(mlflow_certificates())) {
  if (!http_) throw InputError("MLflow needs libcurl, and this peftrun was built without PEFTRUN_HUB");
  std::string uri = environment_variable("MLFLOW_TRACKING_URI").value_or("");
  if (uri.empty())
    throw InputError(
        "MLFLOW_TRACKING_URI is not set; set it to your MLflow server, such as http://localhost:5000");
  const std::string login = take_login(uri);
  const std::optional<hub::Url> url = hub::Url::parse(uri);
  if (!url || !url->query.empty()) {
    throw InputError(
        "MLFLOW_TRACKING_URI is not of the form http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH], with any / in "
        "the "
        "password as %2F; for a folder or a database, start `mlflow server` on it and give its address");
  }
  url_ = *url;
  while (url_.path.ends_with('/')) url_.path.pop_back();
  refuse_other_logins();
  if (const auto authorization = mlflow_authorization(login))
    headers_.push_back("Authorization: " + *authorization);
  if (const auto workspace = header_variable("MLFLOW_WORKSPACE"))
    headers_.push_back("X-MLFLOW-WORKSPACE: " + *workspace);
}

Json MlflowServer::post(const std::string& call, const Json& arguments) {
  return exchange({.method = hub::Method::kPost,
                   .url = {.path = "/api/2.0/mlflow/" + call},
                   .headers = {"Content-Type: application/json"},
                   .body = hub::RequestBody::of(tracker_json(arguments))});
}

Json MlflowServer::find(const std::string& call, const std::string& key, const std::string& value) {
  return exchange({.url = {.path = "/api/2.0/mlflow/" + call,
                           .query = fmt::format("?{}={}", key, hub::percent_encode(value))}});
}

void MlflowServer::put_artifact(const std::string& path, std::string content) {
  exchange({.method = hub::Method::kPut,
            .url = {.path = "/api/2.0/mlflow-artifacts/artifacts/" + hub::percent_encode(path, "/%")},
            .body = hub::RequestBody::of(std::move(content))});
}

// No redirect is followed, so the login goes to this server alone.
Json MlflowServer::exchange(hub::Request request) {
  if (is_overdue_ && is_overdue_()) throw RunError("the time is up");
  request.url = {url_.origin, url_.path + request.url.path, request.url.query};
  request.headers.insert(request.headers.end(), headers_.begin(), headers_.end());
  request.timeout_seconds = kMlflowSilenceSeconds;
  request.is_abandoned = is_overdue_;
  std::string body;
  const hub::Response response = http_->send(request, [&](const hub::Response&, std::string_view bytes) {
    body += bytes;
    if (std::ssize(body) > kLongestMlflowAnswer) throw RunError("the answer of {} has no end", url_.origin);
  });
  if (response.succeeded()) {
    Json answer = Json::parse(body.empty() ? "{}" : body, nullptr, false);
    if (!answer.is_object())
      throw RunError("{} does not answer as MLflow does (check MLFLOW_TRACKING_URI)", url_.origin);
    return answer;
  }
  const std::string code = mlflow_error_code(response);
  if (request.method == hub::Method::kGet && code == "RESOURCE_DOES_NOT_EXIST") return nullptr;
  const bool is_denied = response.status == 401 || response.status == 403;
  throw RunError("{} answered with HTTP {}{}{}", url_.origin, response.status, code.empty() ? "" : " " + code,
                 is_denied ? " (check MLFLOW_TRACKING_TOKEN, or the user name and password)"
                 : code.empty() && !response.may_pass() ? " (check MLFLOW_TRACKING_URI)"
                                                        : "");
}

}  // namespace peftrun
