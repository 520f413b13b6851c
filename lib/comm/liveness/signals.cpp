#include "comm/liveness/signals.hpp"

#include <atomic>
#include <chrono>
#include <condition_variable>

#include "core/console/log.hpp"

namespace peftrun {
namespace {

constinit std::atomic<int> last_signal = 0;  // A handler can reach nothing but a global.

struct sigaction remember(int signal, unsigned flags = 0) {
  struct sigaction action{};
  struct sigaction earlier{};
  action.sa_handler = [](int number) { last_signal = number; };
  action.sa_flags = static_cast<int>(SA_RESTART | flags);
  ::sigaction(signal, &action, &earlier);
  return earlier;
}

// A launcher sends SIGTERM just before it kills, as when another rank has died. This line is then the last,
// and says where the job was.
void announce(const std::stop_token& stop, const World& world) {
  constexpr std::chrono::milliseconds kInterval{50};
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  while (last_signal == 0 && !stop.stop_requested())
    never.wait_for(lock, stop, kInterval, [] { return false; });
  if (stop.stop_requested()) return;
  log::info("{}: got {}; saving and stopping, if there is time", world.place(), StopSignals::received());
}

}  // namespace

void prepare_signals() {
  remember(SIGUSR1);
  std::signal(SIGXFSZ, SIG_IGN);
}

StopSignals::StopSignals(const World& world)
    : earlier_term_(remember(SIGTERM)),
      earlier_interrupt_(remember(SIGINT, SA_RESETHAND)),
      announcer_(announce, std::cref(world)) {}

StopSignals::~StopSignals() {
  ::sigaction(SIGTERM, &earlier_term_, nullptr);
  ::sigaction(SIGINT, &earlier_interrupt_, nullptr);
}

std::string StopSignals::received() {
  const int signal = last_signal;
  return signal == SIGUSR1 ? "SIGUSR1" : signal == SIGTERM ? "SIGTERM" : signal == SIGINT ? "SIGINT" : "";
}

}  // namespace peftrun
