#include "planner/memory_settings.hpp"

namespace peftrun {

MemoryPlan MemorySettings::plan(bool on_gpu) const {
  constexpr int64_t kCpuMicroBatchTokens = 1024;
  constexpr int64_t kGpuMicroBatchTokens = 4096;
  constexpr int64_t kMicroBatchesPerPass = 8;
  return {
      .recompute = gradient_checkpointing.value_or(true),
      .offload_weights = offload == Offload::kWeights || offload == Offload::kBoth,
      .offload_inputs = offload == Offload::kActivations || offload == Offload::kBoth,
      .expert_units = expert_units.value_or(0),
      .micro_batch_tokens = micro_batch_tokens.value_or(on_gpu ? kGpuMicroBatchTokens : kCpuMicroBatchTokens),
      .micro_batches_per_training_pass = kMicroBatchesPerPass,
      .micro_batches_per_eval_pass = kMicroBatchesPerPass};
}

}  // namespace peftrun
