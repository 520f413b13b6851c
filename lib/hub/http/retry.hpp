#pragma once

#include <ctime>
#include <string>
#include <utility>

#include "hub/http/http.hpp"
#include "hub/hub.hpp"

namespace peftrun::hub {

// Repeats an operation through failures that may pass, with growing pauses.
class Retrier {
 public:
  Retrier(std::string subject, const HubSettings& settings)
      : subject_(std::move(subject)), settings_(settings) {}

  // Throws RunError once it gives up.
  template <typename Operation>
  auto run(const Operation& operation) {
    while (true) {
      try {
        return operation();
      } catch (const NetworkError& error) {
        pause_or_give_up(error);
      }
    }
  }

  // Forgets earlier failures, so that a long download survives any number of dropped connections.
  void note_progress() { failures_ = 0; }

 private:
  void pause_or_give_up(const NetworkError& error);

  std::string subject_;
  const HubSettings& settings_;
  int failures_ = 0;
};

// The pause in seconds that Retry-After or the hub's RateLimit header asks for; 0 if there is none.
double requested_wait(const Response& response, std::time_t now);

}  // namespace peftrun::hub
