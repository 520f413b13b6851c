#include "comm/launcher/mpirun.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <vector>

#include "comm/mpi_thread.hpp"
#include "core/error.hpp"
#include "core/stopwatch.hpp"
#include "core/strings.hpp"

namespace peftrun {
namespace {

// The one on PATH comes last, since it may be another MPI's. libmpi is in PREFIX/lib, or in Debian's
// PREFIX/lib/ARCH, where the plain name may also be another MPI's.
std::string find_mpirun() {
  Dl_info library{};
  if (::dladdr(::dlsym(RTLD_DEFAULT, "MPI_Init"), &library) == 0) return "mpirun";
  const fs::path folder = fs::path(library.dli_fname).parent_path();
  for (const char* place : {"../bin/mpirun", "../../bin/mpirun.openmpi"}) {
    if (const fs::path file = folder / place; ::access(file.c_str(), X_OK) == 0)
      return fs::canonical(file.parent_path()) / file.filename();
  }
  return "mpirun";
}

// Also sets variables for it to inherit. Those that the user has set stay.
std::vector<std::string> open_mpi_options() {
  // The cores are left to the ranks, which divide those that this process may use.
  std::vector<std::string> options{"--allow-run-as-root", "--oversubscribe", "--bind-to", "none"};
  // This host alone, also within a scheduler's allocation.
  ::setenv("PRTE_MCA_ras", "^slurm,pbs,lsf,gridengine", 0);
  ::setenv("PRTE_MCA_plm", "^slurm,tm,lsf", 0);
  // Shared memory needs no network, and UCX's start would be half of a rank's.
  if (!environment_variable("OMPI_MCA_pml")) {
    ::setenv("OMPI_MCA_pml", "ob1", 1);
    ::setenv("OMPI_MCA_btl", "self,vader", 0);
    ::setenv("UCX_MEM_EVENTS", "no", 0);
  }
  // A preloaded library, such as the GPU emulator, is meant for the ranks.
  if (const std::optional<std::string> preloaded = environment_variable("LD_PRELOAD")) {
    options.insert(options.end(), {"-x", "LD_PRELOAD=" + *preloaded});
    ::unsetenv("LD_PRELOAD");
  }
  return options;
}

// In the forked child.
[[noreturn]] void become_mpirun(const std::vector<char*>& words, int output, pid_t parent,
                                std::string_view failure) {
  ::setsid();
  ::prctl(PR_SET_PDEATHSIG, SIGHUP);
  if (::getppid() != parent) ::_exit(1);
  // A scheduler sends SIGTERM to every process. mpirun would then kill the ranks while they save.
  sigset_t blocked;
  ::sigemptyset(&blocked);
  ::sigaddset(&blocked, SIGTERM);
  ::sigprocmask(SIG_SETMASK, &blocked, nullptr);
  ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  ::dup2(output, STDOUT_FILENO);
  ::dup2(output, STDERR_FILENO);
  ::execvp(words.front(), words.data());
  [[maybe_unused]] const ssize_t written = ::write(output, failure.data(), failure.size());
  ::_exit(1);
}

}  // namespace

Mpirun::Mpirun(int ranks) : output_(::memfd_create("mpirun", MFD_CLOEXEC)) {
  std::vector<std::string> command{find_mpirun()};
  if (mpi_version().starts_with("Open MPI"))
    std::ranges::move(open_mpi_options(), std::back_inserter(command));
  command.insert(command.end(), {"-n", std::to_string(ranks), fs::read_symlink("/proc/self/exe")});
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  const std::string failure = fmt::format("cannot run {}; install the mpirun of {}, and put it on PATH",
                                          command.front(), mpi_version());

  const pid_t parent = ::getpid();
  process_ = output_.get() < 0 ? -1 : ::fork();
  if (process_ < 0) throw RunError("--ranks: cannot start a process: {}", last_system_error());
  if (process_ == 0) become_mpirun(words, output_.get(), parent, failure);
}

std::optional<int> Mpirun::poll() {
  constexpr int kSignalCodes = 128;
  if (int status = 0; !code_ && ::waitpid(process_, &status, WNOHANG) != 0)
    code_ = WIFSIGNALED(status) ? kSignalCodes + WTERMSIG(status) : WEXITSTATUS(status);
  return code_;
}

int Mpirun::finish() {
  constexpr double kPatienceSeconds = 10;
  const Stopwatch waited;
  while (!poll()) {
    if (waited.seconds() > kPatienceSeconds) ::kill(process_, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return poll().value_or(0);
}

std::string Mpirun::output() const {
  constexpr size_t kMostBytes = 8192;
  std::string text(kMostBytes, '\0');
  text.resize(std::max<ssize_t>(0, ::pread(output_.get(), text.data(), text.size(), 0)));
  text.erase(text.find_last_not_of('\n') + 1);
  return text;
}

}  // namespace peftrun
