#pragma once

#include <optional>
#include <string_view>

#include "comm/collectives.hpp"
#include "core/files/files.hpp"
#include "core/sizes.hpp"

namespace peftrun {

// What a job runs on, as far as memory goes. A host's size is its capacity, since its free memory changes
// by the second. A GPU's is what other programs leave of it, since it has no swap or cache to give way.
struct Machine {
  bool has_gpus = false;
  at::ScalarType dtype = at::kFloat;
  int ranks = 1;
  int ranks_per_host = 1;
  int shard_ranks = 1;  // That share one copy of the base.
  int threads = 1;      // Of a rank, on the host.
  bool has_parquet_reader = false;
  bool has_expandable_segments = true;  // In the allocators of all GPUs.
  std::optional<int64_t> rank_bytes;    // Of a GPU. CPU ranks have no limit of their own unless one is given.
  std::optional<int64_t> host_bytes;    // For all of a host's ranks together; unset if it is not known.
  int64_t held_bytes = 0;               // By other programs on that GPU, and not among `rank_bytes`.

  // Takes a GPU's figures if it has less free memory than those before it.
  void add_gpu(int64_t total_bytes, int64_t held_by_others);

  // The job's smallest GPU, host and shard group, the same on every rank. All ranks must call it.
  static Machine of_job(const Compute& compute, const Group& shard_group, World& world);
};

// The host's memory, or the limit of this process's control group if that is less. `root` is for tests.
int64_t host_capacity(const fs::path& root = "/");

// Whether this process has read Parquet, after which Arrow's libraries stay loaded.
bool is_parquet_reader_loaded();

// The sizes in PEFTRUN_MEMORY and PEFTRUN_HOST_MEMORY, which stand for the hardware's.
std::optional<int64_t> stated_rank_bytes();
std::optional<int64_t> stated_host_bytes();

}  // namespace peftrun
