#include "comm/launcher/supervisor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <list>
#include <thread>

#include "comm/launcher/mpirun.hpp"
#include "comm/liveness/signals.hpp"
#include "core/console/log.hpp"
#include "core/process/supervisor_link.hpp"

namespace peftrun {
namespace {

constexpr int kSignalExitCodes = 128;
constinit std::atomic<int> signal_pipe_end = -1;  // A handler can reach nothing but a global.

// Returns a pipe that gets a byte for each signal.
Descriptor pipe_signals() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0)
    throw RunError("cannot make a pipe: {}", last_system_error());
  signal_pipe_end = ends[1];
  struct sigaction action{};
  action.sa_handler = [](int number) {
    const auto byte = static_cast<char>(number);
    [[maybe_unused]] const ssize_t written = ::write(signal_pipe_end, &byte, 1);
  };
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGTSTP, SIGCHLD}) ::sigaction(number, &action, nullptr);
  return Descriptor(ends[0]);
}

// A shell tells this from an exit code, and stops its script.
[[noreturn]] void end_by_signal(int number) {
  std::signal(number, SIG_DFL);
  ::raise(number);
  std::_Exit(kSignalExitCodes + number);  // A container's first process ignores it.
}

class Supervisor {
 public:
  explicit Supervisor(int ranks) : ranks_(ranks), mpirun_(ranks) {}

  [[noreturn]] void run() {
    while (!code_ && !lost_rank_ && fatal_signal_ == 0 && !mpirun_has_ended_) wait_for_event();
    // mpirun's code is that of the first rank that it sees end, which must be the lost one.
    if (lost_rank_) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    // After a report, all is written. Only a failure can leave ranks waiting for each other.
    if (code_ != ExitCode::kDone && code_ != ExitCode::kStopped) send(SIGKILL);
    listener_.reset();
    const int status = mpirun_.finish();
    if (fatal_signal_ != 0) end_by_signal(fatal_signal_);
    if (code_) std::_Exit(static_cast<int>(*code_));
    const int signal = status - kSignalExitCodes;
    if (signal == SIGINT || signal == SIGTERM || signal == SIGPIPE) end_by_signal(signal);
    throw explain_loss(status);
  }

 private:
  void wait_for_event() {
    std::vector<pollfd> waits{{signals_.get(), POLLIN, 0},
                              {listener_ ? listener_->descriptor() : -1, POLLIN, 0}};
    for (const RankLink& link : links_) waits.push_back({link.socket.get(), POLLIN, 0});
    if (::poll(waits.data(), waits.size(), -1) < 0) return;

    auto wait = waits.begin() + 2;
    links_.remove_if([&](const RankLink& link) {
      if ((wait++)->revents == 0) return false;
      const std::optional<ExitCode> code = link.read_exit();
      if (!code) lost_rank_ = link.rank;
      if (!code_) code_ = code;
      return !code;
    });
    if (waits[1].revents != 0) admit_rank();
    // One at a time, so that the next poll comes between two of them.
    if (char number = 0; ::read(signals_.get(), &number, 1) == 1) answer(number);
  }

  void admit_rank() {
    std::optional<RankLink> link = listener_->accept();
    if (!link) return;
    if (was_asked_to_stop_) ::kill(link->process, SIGUSR1);
    links_.push_back(std::move(*link));
    if (std::ssize(links_) == ranks_) listener_.reset();
  }

  void answer(int signal) {
    if (signal == SIGCHLD) {
      mpirun_has_ended_ = mpirun_.poll().has_value();
    } else if (signal == SIGTSTP) {
      send(SIGSTOP);
      ::raise(SIGSTOP);
      send(SIGCONT);
    } else if (signal == SIGUSR1) {
      was_asked_to_stop_ = true;
      send(signal);
    } else if (listener_ || (signal == SIGINT && std::exchange(was_interrupted_, true))) {
      fatal_signal_ = signal;
    } else {
      send(signal);  // A rank that trains saves and stops, and any other dies of it.
    }
  }

  void send(int signal) const {
    for (const RankLink& link : links_) ::kill(link.process, signal);
  }

  RunError explain_loss(int status) const {
    const int signal = status - kSignalExitCodes;
    if (lost_rank_ && signal > 0 && signal < NSIG) {
      return RunError(
          "rank {} died of signal {} ({}){}", *lost_rank_, signal, ::strsignal(signal),
          signal == SIGKILL ? "; if the host ran out of memory, use fewer ranks, or see `peftrun plan`" : "");
    }
    const std::string output = mpirun_.output();
    return RunError("{}{}{}",
                    lost_rank_ ? fmt::format("rank {} exited with code {}", *lost_rank_, status)
                               : fmt::format("--ranks: mpirun ended early, with code {}", status),
                    output.empty() ? "" : ":\n", output);
  }

  int ranks_;
  Descriptor signals_ = pipe_signals();
  std::optional<RankListener> listener_{std::in_place};  // Until all ranks have joined.
  Mpirun mpirun_;
  std::list<RankLink> links_;  // Of the ranks that live.
  bool was_asked_to_stop_ = !StopSignals::received().empty();
  bool was_interrupted_ = false;

  // Each of these ends the job.
  std::optional<ExitCode> code_;
  std::optional<int> lost_rank_;
  int fatal_signal_ = 0;
  bool mpirun_has_ended_ = false;
};

}  // namespace

void supervise_ranks(int ranks) {
  try {
    Supervisor(ranks).run();
  } catch (const std::exception& error) {
    log::error(error.what());
  }
  std::_Exit(static_cast<int>(ExitCode::kFailed));
}

}  // namespace peftrun
