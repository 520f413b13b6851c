#include "config/sections/distributed.hpp"

#include "config/sections/sections.hpp"

namespace peftrun::config {

std::vector<Setting> distributed_settings() {
  using S = DistributedConfig;
  const auto in = [](auto member, const auto& type) { return field(&Config::distributed, member, type); };
  return {
      {"distributed.device", "auto",
       in(&S::device,
          choice<DeviceChoice>(
              {{"auto", DeviceChoice::kAuto}, {"cuda", DeviceChoice::kCuda}, {"cpu", DeviceChoice::kCpu}})),
       "Whether to train on GPUs or CPUs.", Effect::kKeepsResult},
      {"distributed.shard_over", "all", in(&S::shard_over, shard_over()),
       "The MPI ranks that shard one copy of the base model, as in FSDP or ZeRO-3; 1 keeps a whole copy on "
       "each, as in DDP.",
       Effect::kKeepsResult},
      {"distributed.offload", "auto",
       in(&S::offload, choice<Offload>({{"auto", Offload::kAuto},
                                        {"none", Offload::kNone},
                                        {"weights", Offload::kWeights},
                                        {"activations", Offload::kActivations},
                                        {"both", Offload::kBoth}})),
       "CPU offload: what is kept in host memory.", Effect::kKeepsResult},
      {"distributed.expert_units", "auto", in(&S::expert_units, or_auto(integer(0))),
       "Gathers each block's routed experts in so many parts, which shrinks the gather buffers; 0 gathers "
       "them with their block.",
       Effect::kKeepsResult},
      {"distributed.kernels", "fast",
       in(&S::kernels, choice<KernelChoice>({{"fast", KernelChoice::kFast},
                                             {"unfused", KernelChoice::kUnfused},
                                             {"reference", KernelChoice::kReference}})),
       "To rule a kernel out: `unfused` gives each adapter and expert its own GEMMs, on dequantized weights, "
       "and `reference` uses plain LibTorch ops.",
       Effect::kKeepsResult},
      {"distributed.timeout", "10m", in(&S::timeout_seconds, duration()),
       "The job ends if an MPI rank is silent or makes no progress for this long.", Effect::kKeepsResult},
  };
}

}  // namespace peftrun::config
