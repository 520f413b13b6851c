#include "core/process/supervisor_link.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <thread>

#include "core/strings.hpp"

namespace peftrun {
namespace {

// Holds a name among Linux's abstract sockets, which leave no file behind.
constexpr const char* kSupervisorVariable = "PEFTRUN_SUPERVISOR";
constexpr size_t kNameOffset = offsetof(sockaddr_un, sun_path) + 1;  // Such a name follows a zero byte.

using Streams = std::array<int, 3>;  // stdin, stdout and stderr.

// One byte, and Streams beside it.
struct StreamsMessage {
  StreamsMessage() = default;
  StreamsMessage(const StreamsMessage&) = delete;
  StreamsMessage& operator=(const StreamsMessage&) = delete;

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Streams))> control{};
  msghdr header{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

bool send_streams(int socket) {
  StreamsMessage message;
  cmsghdr* part = CMSG_FIRSTHDR(&message.header);
  *part = {.cmsg_len = CMSG_LEN(sizeof(Streams)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  constexpr Streams kOurs{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
  std::memcpy(CMSG_DATA(part), kOurs.data(), sizeof kOurs);
  return ::sendmsg(socket, &message.header, MSG_NOSIGNAL) == 1;
}

bool take_streams(int socket) {
  StreamsMessage message;
  if (::recvmsg(socket, &message.header, 0) != 1) return false;
  const cmsghdr* part = CMSG_FIRSTHDR(&message.header);
  if (part == nullptr || part->cmsg_len != CMSG_LEN(sizeof(Streams))) return false;
  Streams theirs{};
  std::memcpy(theirs.data(), CMSG_DATA(part), sizeof theirs);
  for (int stream = 0; stream < std::ssize(theirs); ++stream) {
    const Descriptor received(theirs.at(stream));
    ::dup2(received.get(), stream);
  }
  return true;
}

// The process at the other end, if it is this user's.
std::optional<pid_t> own_peer(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != ::geteuid())
    return std::nullopt;
  return peer.pid;
}

// Open until the process ends.
int& socket_to_supervisor() {
  static int socket = -1;
  return socket;
}

void die_with_supervisor() {
  char byte = 0;
  while (::read(socket_to_supervisor(), &byte, 1) < 0 && errno == EINTR) {
  }
  ::raise(SIGKILL);
}

}  // namespace

std::optional<std::vector<std::string>> join_supervisor() {
  const std::optional<std::string> name = environment_variable(kSupervisorVariable);
  if (!name) return std::nullopt;
  ::unsetenv(kSupervisorVariable);  // The programs that a rank starts are no ranks.
  const std::string number =
      environment_variable("PMIX_RANK").value_or(environment_variable("PMI_RANK").value_or("0"));
  const auto rank = static_cast<int>(std::strtol(number.c_str(), nullptr, 10));

  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = kNameOffset + name->copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const int socket = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const bool is_connected = ::connect(socket, reinterpret_cast<sockaddr*>(&address), length) == 0;
  const std::optional<pid_t> supervisor = is_connected ? own_peer(socket) : std::nullopt;
  if (!supervisor || ::send(socket, &rank, sizeof rank, MSG_NOSIGNAL) != sizeof rank ||
      !take_streams(socket)) {
    std::fputs("a rank cannot reach the peftrun that started it\n", stderr);
    std::_Exit(static_cast<int>(ExitCode::kFailed));
  }
  socket_to_supervisor() = socket;
  std::thread(die_with_supervisor).detach();

  // They do not go through mpirun, which would take some, such as ":" and "--mca", for its own.
  std::vector<std::string> arguments;
  std::ifstream words(fmt::format("/proc/{}/cmdline", *supervisor));
  for (std::string word; std::getline(words, word, '\0');) arguments.push_back(word);
  return arguments;
}

bool is_supervised() { return socket_to_supervisor() >= 0; }

void report_exit(ExitCode code) {
  if (is_supervised()) ::send(socket_to_supervisor(), &code, sizeof code, MSG_NOSIGNAL);
}

std::optional<ExitCode> RankLink::read_exit() const {
  ExitCode code{};
  return ::recv(socket.get(), &code, sizeof code, MSG_WAITALL) == sizeof code ? std::optional(code)
                                                                              : std::nullopt;
}

RankListener::RankListener() : socket_(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  // Given no name, Linux picks a free one.
  if (::bind(descriptor(), generic, sizeof address.sun_family) != 0 ||
      ::listen(descriptor(), SOMAXCONN) != 0 || ::getsockname(descriptor(), generic, &length) != 0)
    throw RunError("--ranks: cannot open a local socket: {}; use mpirun instead", last_system_error());
  ::setenv(kSupervisorVariable, std::string(&address.sun_path[1], length - kNameOffset).c_str(), 1);
}

std::optional<RankLink> RankListener::accept() const {
  RankLink link{Descriptor(::accept4(descriptor(), nullptr, nullptr, SOCK_CLOEXEC))};
  const int socket = link.socket.get();
  if (socket < 0) throw RunError("--ranks: cannot connect to a rank: {}", last_system_error());
  const std::optional<pid_t> process = own_peer(socket);
  if (!process || ::recv(socket, &link.rank, sizeof link.rank, MSG_WAITALL) != sizeof link.rank ||
      !send_streams(socket))
    return std::nullopt;
  link.process = *process;
  return link;
}

}  // namespace peftrun
