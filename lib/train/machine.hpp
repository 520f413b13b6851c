#pragma once

#include <optional>
#include <string_view>

#include "comm/collectives.hpp"
#include "core/files.hpp"
#include "core/sizes.hpp"

namespace peftrun {

// What a job runs on, as far as memory goes. Sizes are capacities, never what happens to be free, so the same
// command makes the same choices each time.
struct Machine {
  bool has_cards = false;
  at::ScalarType dtype = at::kFloat;
  int ranks = 1;
  int ranks_a_host = 1;
  int shard_ranks = 1;  // That share one copy of the base.
  int threads = 1;      // Of a rank, on the host.
  bool has_parquet_reader = false;
  std::optional<int64_t> rank_bytes;  // Of a card. CPU ranks have no limit of their own unless one is given.
  std::optional<int64_t> host_bytes;  // For all of a host's ranks together; unset if it is not known.

  // The job's smallest card, host and shard group, the same on every rank. All ranks must call it.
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
