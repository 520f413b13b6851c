#include "report/trackers/wandb_client.hpp"

#include <chrono>
#include <climits>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/strings.hpp"
#include "report/trackers/remote_run.hpp"
#include "report/trackers/wandb_bridge.hpp"

namespace peftrun {

std::shared_ptr<WandbClient> WandbClient::shared() {
  static std::mutex mutex;
  static std::weak_ptr<WandbClient> running;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<WandbClient> client = running.lock();
  if (!client) running = client = std::make_shared<WandbClient>();
  return client;
}

std::string WandbClient::python() { return environment_variable("PEFTRUN_PYTHON").value_or("python3"); }

WandbClient::WandbClient() : process_({python(), "-c", kWandbBridge}) {}

Json WandbClient::call(Json request, const std::function<bool()>& is_overdue) {
  using Outcome = ChildProcess::Outcome;
  constexpr double kNapSeconds = 0.1;
  const auto wait_for = [&](const auto& attempt) {
    for (Outcome outcome = Outcome::kTimedOut; outcome != Outcome::kDone; outcome = attempt()) {
      if (outcome == Outcome::kClosed) throw RunError("the Python process of its client has ended");
      if (is_overdue()) throw RunError("its client has not answered in time");
    }
  };
  std::unique_lock turn(turn_, std::defer_lock);
  wait_for([&] {
    return turn.try_lock_for(std::chrono::milliseconds(100)) ? Outcome::kDone : Outcome::kTimedOut;
  });

  // An abandoned call may have left half a request, which the line break ends, or an answer, which has
  // another number. A pipe takes PIPE_BUF bytes whole or not at all.
  request["call"] = ++calls_;
  const std::string text = "\n" + tracker_json(request) + "\n";
  for (size_t sent = 0; sent < text.size(); sent += PIPE_BUF)
    wait_for([&] { return process_.write(std::string_view(text).substr(sent, PIPE_BUF), kNapSeconds); });
  while (true) {
    std::string line;
    wait_for([&] { return process_.read_line(line, kNapSeconds); });
    Json answer = Json::parse(line, nullptr, false);
    if (!answer.is_object() || answer["call"] != calls_) continue;
    if (answer.contains("error")) throw RunError("{}", answer["error"].get<std::string>());
    return answer;
  }
}

}  // namespace peftrun
