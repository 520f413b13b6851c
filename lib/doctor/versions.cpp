#include "doctor/versions.hpp"

#include <torch/headeronly/version.h>

#include "comm/mpi_thread.hpp"
#include "comm/nccl_collectives.hpp"
#include "core/version.hpp"
#include "device/gpu.hpp"

namespace peftrun {

std::map<std::string, std::string> library_versions() {
  std::map<std::string, std::string> versions{
      {"peftrun", std::string(version())}, {"LibTorch", TORCH_VERSION}, {"MPI", mpi_version()}};
  if (built_with_cuda()) versions.insert({{"CUDA", cuda_versions()}, {"NCCL", nccl_version()}});
  return versions;
}

}  // namespace peftrun
