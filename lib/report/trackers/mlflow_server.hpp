#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/json.hpp"
#include "hub/http/http.hpp"

namespace peftrun {

// The MLflow server that the environment names, through its REST API. Calls throw RunError.
class MlflowServer {
 public:
  // Sends nothing. Throws InputError if the variables name no server that peftrun can use.
  MlflowServer();

  // Without a password.
  std::string address() const { return url_.origin + url_.path; }
  void abandon_calls_when(std::function<bool()> is_overdue) { is_overdue_ = std::move(is_overdue); }

  // `call` is such as "runs/create".
  Json post(const std::string& call, const Json& arguments);
  // Null if the server says that there is no such thing.
  Json find(const std::string& call, const std::string& key, const std::string& value);
  // `path` is within the server's own artifact store.
  void put_artifact(const std::string& path, std::string content);

 private:
  Json exchange(hub::Request request);

  hub::Url url_;
  std::vector<std::string> headers_;
  std::unique_ptr<hub::HttpClient> http_;
  std::function<bool()> is_overdue_;
};

}  // namespace peftrun
