#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "core/files/files.hpp"

namespace peftrun {

// The mpirun of the MPI that this program has loaded, running copies of this program on this host. It has a
// session of its own, so a terminal's signals reach neither it nor the ranks. It ends if this process dies.
class Mpirun {
 public:
  explicit Mpirun(int ranks);
  Mpirun(const Mpirun&) = delete;
  Mpirun& operator=(const Mpirun&) = delete;
  ~Mpirun() { finish(); }

  // Its exit code as a shell gives it, or nothing while it runs. That is 128 + N if signal N ended a rank.
  std::optional<int> poll();
  // Once the ranks have ended, waits for it to remove their shared memory.
  int finish();

  // What it has printed, which is kept from the user.
  std::string output() const;

 private:
  Descriptor output_;
  pid_t process_ = 0;
  std::optional<int> code_;
};

}  // namespace peftrun
