#include "kernels/api/sampling.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/curves.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace peftrun::kernels::cuda {
namespace {

template <class A>
__global__ void __launch_bounds__(kMaxRowThreads, kMinRowBlocks) sample_tokens(const SampleTokens call) {
  const int64_t first = int64_t{threadIdx.x} * A::kLanes;
  const int64_t step = int64_t{blockDim.x} * A::kLanes;
  for (int64_t row = blockIdx.x; row < call.rows; row += gridDim.x) {
    const int64_t start = row * call.width;
    float largest = -INFINITY;
    for (int64_t column = first; column < call.width; column += step) {
      const auto logits = A::load(call.logits, start + column);
      for (int i = 0; i < A::kLanes; ++i) largest = fmaxf(largest, logits[i]);
    }
    largest = capped(block_max(largest), call.cap).value;

    const uint64_t key = call.keys[row];
    const float least = call.least == nullptr ? -INFINITY : call.least[row];
    float sum = 0;
    float weighted = 0;
    float best = 0;
    float token = 0;  // A float holds it exactly, and is what a block reduces.
    for (int64_t column = first; column < call.width; column += step) {
      const auto logits = A::load(call.logits, start + column);
#pragma unroll
      for (int i = 0; i < A::kLanes; ++i) {
        const float exponent = (capped(logits[i], call.cap).value - largest) * call.inverse_temperature;
        const float weight = expf(exponent);
        sum += weight;
        weighted += weight * exponent;
        // -log(1 - u) is at least u, so few columns need the logarithm.
        const float draw = race_draw(key, static_cast<uint32_t>(column + i));
        if (logits[i] < least || !(weight > best * draw)) continue;
        const float score = weight / -log1pf(-draw);
        if (score > best) token = static_cast<float>(column + i);
        best = fmaxf(best, score);
      }
    }
    sum = block_sum(sum);
    weighted = block_sum(weighted);
    const float winning = block_max(best);
    token = -block_max(best == winning ? -token : -INFINITY);
    if (threadIdx.x == 0) {
      call.tokens[row] = static_cast<int64_t>(token);
      call.entropy[row] = logf(sum) - weighted / sum;
    }
  }
}

}  // namespace

void enqueue(const Queue& queue, const SampleTokens& call) {
  with_access(call.type, {call.logits}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("sample_tokens", sample_tokens<A>, grid_for_rows(call.rows, call.width / A::kLanes), call);
  });
}

}  // namespace peftrun::kernels::cuda
