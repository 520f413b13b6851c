#include "ops/attention/attention_kernels.hpp"

#include "device/gpu.hpp"
#include "ops/attention/cpu_attention.hpp"
#include "ops/attention/gpu_attention.hpp"
#include "ops/attention/tiled_attention.hpp"

namespace peftrun {

Attended attend(const Qkv& inputs, const Sequences& sequences, const AttentionRule& rule) {
  if (inputs.q.is_cpu()) return attend_on_cpu(inputs, sequences, rule);
  const int64_t window = rule.window < sequences.longest ? rule.window : 0;
  const GpuAttention kernel =
      choose_gpu_attention(gpu().info().capability, inputs.q.scalar_type(), inputs.q.size(2));
  if (rule.cap > 0 || (window > 0 && kernel != GpuAttention::kFlash))
    return attend_in_tiles(inputs, sequences, rule);
  return attend_on_gpu(inputs, sequences, kernel, rule.scale, window, rule.sinks);
}

}  // namespace peftrun
