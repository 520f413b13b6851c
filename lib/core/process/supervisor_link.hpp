#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "core/files/files.hpp"

// Under --ranks, the process that the user started is the *supervisor*, and each rank has a socket to it. So
// that the job behaves as one process, a rank takes over the supervisor's arguments, stdin, stdout and
// stderr, and dies with it.
namespace peftrun {

// A rank calls this before it prints. Returns the supervisor's arguments, or nothing if there is no
// supervisor.
std::optional<std::vector<std::string>> join_supervisor();

bool is_supervised();

// Tells the supervisor, if there is one, that the job ends with `code` and that the user has been told why.
void report_exit(ExitCode code);

// The supervisor's end of one rank's socket. It becomes readable when the rank reports its exit, or dies.
struct RankLink {
  Descriptor socket;
  pid_t process = 0;
  int rank = 0;

  // Nothing if the rank died without a report.
  std::optional<ExitCode> read_exit() const;
};

// Where ranks join. Its address goes into this process's environment, for them to inherit.
class RankListener {
 public:
  RankListener();

  int descriptor() const { return socket_.get(); }
  // Nothing if the caller is another user's, or has died.
  std::optional<RankLink> accept() const;

 private:
  Descriptor socket_;
};

}  // namespace peftrun
