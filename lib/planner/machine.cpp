#include "planner/machine.hpp"

#include <ATen/Parallel.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "core/strings.hpp"
#include "device/gpu.hpp"

namespace peftrun {
namespace {

// A group's limit binds all that are below it. A container sees its own group as the top one.
int64_t lowest_limit(const fs::path& top, fs::path group, const char* file, int64_t lowest) {
  for (group = group.relative_path();; group = group.parent_path()) {
    int64_t limit = 0;  // "max" leaves it so.
    std::ifstream(top / group / file) >> limit;
    if (limit > 0) lowest = std::min(lowest, limit);
    if (group.empty()) return lowest;
  }
}

std::optional<int64_t> size_in(const char* variable) {
  const std::optional<std::string> text = environment_variable(variable);
  return text ? std::optional(parse_size(*text, variable)) : std::nullopt;
}

}  // namespace

int64_t host_capacity(const fs::path& root) {
  int64_t bytes = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  const fs::path mounts = root / "sys/fs/cgroup";
  std::ifstream groups(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    if (controllers.empty()) bytes = lowest_limit(mounts, group, "memory.max", bytes);
    if (fmt::format(",{},", controllers).find(",memory,") != std::string::npos)
      bytes = lowest_limit(mounts / controllers, group, "memory.limit_in_bytes", bytes);
  }
  return bytes;
}

bool is_parquet_reader_loaded() {
  const auto is_reader = [](dl_phdr_info* library, size_t /*size*/, void* /*unused*/) {
    return std::string_view(library->dlpi_name).ends_with("/libpeftrun_parquet.so") ? 1 : 0;
  };
  return ::dl_iterate_phdr(is_reader, nullptr) != 0;
}

std::optional<int64_t> stated_rank_bytes() { return size_in("PEFTRUN_MEMORY"); }
std::optional<int64_t> stated_host_bytes() { return size_in("PEFTRUN_HOST_MEMORY"); }

void Machine::add_gpu(int64_t total_bytes, int64_t held_by_others) {
  if (rank_bytes && *rank_bytes <= total_bytes - held_by_others) return;
  rank_bytes = total_bytes - held_by_others;
  held_bytes = held_by_others;
}

Machine Machine::of_job(const Compute& compute, const Group& shard_group, World& world) {
  Machine machine{.has_gpus = compute.device.is_cuda(),
                  .dtype = compute.dtype,
                  .ranks = world.size(),
                  .shard_ranks = world.smallest(static_cast<int>(shard_group.ranks.size())),
                  .threads = -world.smallest(-at::get_num_threads()),
                  .has_parquet_reader = world.smallest(is_parquet_reader_loaded() ? 0 : 1) == 0};
  if (machine.has_gpus)
    machine.has_expandable_segments = world.smallest(gpu().has_expandable_segments() ? 1 : 0) == 1;
  const std::string mine = world.phase("check", [&] {
    const std::optional<int64_t> stated = stated_rank_bytes();
    const bool asks_gpu = machine.has_gpus && !stated;
    return fmt::format("{} {} {} {}", asks_gpu ? gpu().info().memory_bytes : stated.value_or(0),
                       asks_gpu ? gpu().held_bytes() : 0, stated_host_bytes().value_or(host_capacity()),
                       world.host_ranks().size());
  });
  for (const std::string& theirs : world.exchange(mine)) {
    int64_t rank_bytes = 0;
    int64_t held_bytes = 0;
    int64_t host_bytes = 0;
    int ranks_per_host = 1;
    std::istringstream(theirs) >> rank_bytes >> held_bytes >> host_bytes >> ranks_per_host;
    if (rank_bytes > 0) machine.add_gpu(rank_bytes, held_bytes);
    if (machine.host_bytes && *machine.host_bytes / machine.ranks_per_host <= host_bytes / ranks_per_host)
      continue;
    machine.host_bytes = host_bytes;
    machine.ranks_per_host = ranks_per_host;
  }
  return machine;
}

}  // namespace peftrun
