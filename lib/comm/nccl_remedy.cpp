#include "comm/nccl_remedy.hpp"

namespace peftrun {

std::string_view nccl_remedy(std::string_view warning) {
  const auto has = [&](std::string_view words) { return warning.find(words) != std::string_view::npos; };
  // NCCL finds a path between two GPUs, and CUDA then refuses to map memory of one that the process may not
  // open.
  if (has("invalid device ordinal") || has("CUDA IPC")) {
    return "a rank may not open its peers' GPUs, as under `srun --gpus-per-task`; show each rank all of the "
           "job's GPUs on its host, with --gpus-per-node or --gpu-bind=none";
  }
  // Setting this for everyone would move the buffers to /dev/shm, which is too small in a default container.
  if (has("peer access is not supported"))
    return "these GPUs have no peer access; set NCCL_CUMEM_HOST_ENABLE=0 for every rank";
  if (has("/dev/shm")) return "give /dev/shm more room, as with `docker run --shm-size=1g`";
  return "run again with NCCL_DEBUG=WARN to see why";
}

}  // namespace peftrun
