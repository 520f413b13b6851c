#include "comm/placement/cores.hpp"

#include <ATen/Parallel.h>
#include <fmt/ranges.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <limits>
#include <map>
#include <sstream>

#include "core/strings.hpp"

namespace peftrun {
namespace {

std::string first_line(const std::string& path) {
  std::string line;
  std::ifstream file(path);
  std::getline(file, line);
  return line;
}

std::vector<int> processors_of(pid_t process) {
  cpu_set_t set;
  std::vector<int> processors;
  if (::sched_getaffinity(process, sizeof set, &set) != 0) return processors;
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &set)) processors.push_back(processor);
  }
  return processors;
}

Cores group_into_cores(const std::vector<int>& processors) {
  std::map<std::string, Core> by_siblings;
  for (const int processor : processors) {
    const std::string siblings =
        first_line(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", processor));
    by_siblings[siblings.empty() ? std::to_string(processor) : siblings].push_back(processor);
  }
  Cores cores;
  for (const auto& [siblings, core] : by_siblings) cores.insert(core);
  return cores;
}

// Open MPI's daemon among this process's ancestors, or else this process. Other launchers bind as the user
// asked.
pid_t find_launcher() {
  for (pid_t process = ::getppid(); process > 0;) {
    const std::string name = first_line(fmt::format("/proc/{}/comm", process));
    if (std::set<std::string>{"prterun", "prted", "prte", "mpirun", "mpiexec", "orted", "orterun"}.contains(
            name)) {
      return process;
    }
    const std::string status =
        first_line(fmt::format("/proc/{}/stat", process));  // "PID (NAME) STATE PARENT ..."
    char state = 0;
    process = 0;
    std::istringstream(status.substr(status.rfind(')') + 1)) >> state >> process;
  }
  return ::getpid();
}

// Whole processors that the control group may use; threads beyond that are throttled.
int processor_quota() {
  int64_t quota = 0;
  int64_t period = 0;
  std::istringstream(first_line("/sys/fs/cgroup/cpu.max")) >> quota >> period;
  return quota > 0 && period > 0 ? static_cast<int>(quota / period) : std::numeric_limits<int>::max();
}

void bind_every_thread(const Cores& cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const Core& core : cores) {
    for (const int processor : core) CPU_SET(processor, &set);
  }
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    ::sched_setaffinity(std::stoi(thread.path().filename()), sizeof set, &set);
  }
}

}  // namespace

CoreShare share_cores(std::span<const Cores> bound, const Cores& available, int index) {
  const auto ranks = std::ssize(bound);
  const auto cores = std::ssize(available);
  if (cores > ranks && std::ranges::all_of(bound, [](const Cores& set) { return set.size() == 1; })) {
    const Cores mine(std::next(available.begin(), cores * index / ranks),
                     std::next(available.begin(), cores * (index + 1) / ranks));
    return {mine, static_cast<int>(mine.size())};
  }
  const Cores& mine = bound[index];
  const auto sharers = std::ranges::count_if(
      bound, [&](const Cores& other) { return std::ranges::find_first_of(other, mine) != other.end(); });
  return {mine, static_cast<int>(std::max<int64_t>(1, std::ssize(mine) / std::max<int64_t>(sharers, 1)))};
}

int claim_cores(World& world) {
  const std::vector<std::string> lists = world.exchange(fmt::format("{}", fmt::join(processors_of(0), " ")));
  std::vector<Cores> bound;
  for (const int rank : world.host_ranks()) {
    std::istringstream list(lists[rank]);
    bound.push_back(group_into_cores({std::istream_iterator<int>(list), {}}));
  }
  const int index = world.index_on_host();
  const CoreShare share = share_cores(bound, group_into_cores(processors_of(find_launcher())), index);
  if (share.cores != bound[index]) bind_every_thread(share.cores);

  int threads = 0;
  std::istringstream(environment_variable("OMP_NUM_THREADS").value_or("")) >> threads;
  if (threads < 1) threads = std::clamp(processor_quota() / static_cast<int>(bound.size()), 1, share.threads);
  at::set_num_threads(threads);
  return threads;
}

}  // namespace peftrun
