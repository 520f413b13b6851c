#include "train/memory_plan.hpp"

#include "config/load.hpp"
#include "config/sections/distributed.hpp"
#include "config/sections/train.hpp"
#include "core/error.hpp"

namespace peftrun {

MemoryPlan MemoryPlan::as_configured(const Config& config, bool on_gpu) {
  constexpr int64_t kCpuMicroBatchTokens = 1024;
  constexpr int64_t kGpuMicroBatchTokens = 4096;
  constexpr int64_t kMicroBatchesASweep = 8;
  const Offload offload = config.distributed->offload;
  const MemoryPlan plan{.recompute = config.train->gradient_checkpointing.value_or(true),
                        .offload_weights = offload == Offload::kWeights || offload == Offload::kBoth,
                        .offload_inputs = offload == Offload::kActivations || offload == Offload::kBoth,
                        .micro_batch_tokens = config.train->micro_batch_tokens.value_or(
                            on_gpu ? kGpuMicroBatchTokens : kCpuMicroBatchTokens),
                        .micro_batches_per_training_sweep = kMicroBatchesASweep,
                        .micro_batches_per_scoring_sweep = kMicroBatchesASweep};
  if (plan.offload_inputs && !plan.recompute) {
    throw InputError(
        "{}: activations are offloaded as the block inputs that recomputation starts from; leave "
        "train.gradient_checkpointing on, or offload only weights",
        describe_key(config.origins, "distributed.offload"));
  }
  return plan;
}

}  // namespace peftrun
