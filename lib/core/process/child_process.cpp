#include "core/process/child_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <thread>

#include "core/error.hpp"
#include "core/stopwatch.hpp"
#include "core/strings.hpp"

namespace peftrun {
namespace {

constexpr size_t kLongestLine = 1 << 20;

// Ours, without what would make the child join our MPI job, or load the wheel's libraries in place of its
// own.
std::vector<std::string> child_environment() {
  constexpr std::string_view kLibraryPath = "LD_LIBRARY_PATH=";
  const std::optional<std::string> bundled = environment_variable("PEFTRUN_LIBRARIES");
  std::vector<std::string> entries{"PYTHONUNBUFFERED=1"};  // Or a printed line would wait in its buffer.
  for (char** variable = environ; *variable != nullptr; ++variable) {
    std::string entry = *variable;
    if (entry.starts_with("OMPI_") || entry.starts_with("PMIX_") || entry.starts_with("PMI_")) continue;
    if (bundled && entry.starts_with(kLibraryPath)) {
      while (entry.compare(kLibraryPath.size(), bundled->size(), *bundled) == 0)
        entry.erase(kLibraryPath.size(), bundled->size() + 1);
      if (entry == kLibraryPath) continue;
    }
    entries.push_back(std::move(entry));
  }
  return entries;
}

std::vector<char*> c_strings(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw RunError("cannot make a pipe: {}", last_system_error());
    reading = Descriptor(ends[0]);
    writing = Descriptor(ends[1]);
  }

  Descriptor reading;
  Descriptor writing;
};

bool becomes_ready(const Descriptor& descriptor, int16_t event, double seconds) {
  const Stopwatch waited;
  while (true) {
    pollfd request{.fd = descriptor.get(), .events = event, .revents = 0};
    // A thread that sleeps for long is taken for a hung one.
    const double left = std::clamp(seconds - waited.seconds(), 0.0, 0.1);
    if (::poll(&request, 1, static_cast<int>(std::ceil(left * 1000))) > 0) return true;
    if (waited.seconds() >= seconds) return false;
  }
}

// A write to a pipe that nobody reads fails, instead of ending this process.
ssize_t write_without_signal(const Descriptor& descriptor, std::string_view text) {
  sigset_t broken_pipe;
  sigset_t earlier;
  ::sigemptyset(&broken_pipe);
  ::sigaddset(&broken_pipe, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &broken_pipe, &earlier);
  const ssize_t written = ::write(descriptor.get(), text.data(), text.size());
  const bool is_full = written < 0 && (errno == EAGAIN || errno == EINTR);
  const timespec at_once{};
  ::sigtimedwait(&broken_pipe, nullptr, &at_once);
  ::pthread_sigmask(SIG_SETMASK, &earlier, nullptr);
  return is_full ? 0 : written;
}

}  // namespace

ChildProcess::ChildProcess(const std::vector<std::string>& command) {
  Pipe input;
  Pipe output;
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, input.reading.get(), STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output.writing.get(), STDOUT_FILENO);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  std::vector<std::string> arguments = command;
  std::vector<std::string> environment = child_environment();
  errno = ::posix_spawnp(&id_, command.at(0).c_str(), &actions, &attributes, c_strings(arguments).data(),
                         c_strings(environment).data());
  const std::string failure = errno == 0 ? "" : last_system_error();
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (!failure.empty()) throw InputError("cannot start '{}': {}", command.front(), failure);
  input_ = std::move(input.writing);
  output_ = std::move(output.reading);
  ::fcntl(input_.get(), F_SETFL, O_NONBLOCK);
}

ChildProcess::~ChildProcess() {
  if (finish(1)) return;
  ::kill(-id_, SIGKILL);
  ::waitpid(id_, nullptr, 0);
}

ChildProcess::Outcome ChildProcess::write(std::string_view text, double seconds) {
  const Stopwatch waited;
  while (!text.empty()) {
    if (input_.get() < 0) return Outcome::kClosed;
    if (!becomes_ready(input_, POLLOUT, seconds - waited.seconds())) return Outcome::kTimedOut;
    const ssize_t written = write_without_signal(input_, text);
    if (written < 0) return Outcome::kClosed;
    text.remove_prefix(written);
  }
  return Outcome::kDone;
}

ChildProcess::Outcome ChildProcess::read_line(std::string& line, double seconds) {
  const Stopwatch waited;
  while (unread_.find('\n') == std::string::npos && unread_.size() < kLongestLine) {
    if (!becomes_ready(output_, POLLIN, seconds - waited.seconds())) return Outcome::kTimedOut;
    std::array<char, 4096> buffer{};
    const ssize_t count = ::read(output_.get(), buffer.data(), buffer.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0 && unread_.empty()) return Outcome::kClosed;
    if (count <= 0) break;
    unread_.append(buffer.data(), count);
  }
  line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  if (line.ends_with('\r')) line.pop_back();
  return Outcome::kDone;
}

std::optional<std::string> ChildProcess::finish(double seconds) {
  input_ = Descriptor();
  for (const Stopwatch waited; !ending_; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    int status = 0;
    if (::waitpid(id_, &status, WNOHANG) != 0) {
      ending_ = WIFSIGNALED(status) ? fmt::format("was ended by signal {}", WTERMSIG(status))
                                    : fmt::format("exited with code {}", WEXITSTATUS(status));
    } else if (waited.seconds() >= seconds) {
      break;
    }
  }
  return ending_;
}

}  // namespace peftrun
