#include "kernels/api/softmax.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/curves.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace peftrun::kernels::cuda {
namespace {

template <class A>
__global__ void __launch_bounds__(kMaxRowThreads, kMinRowBlocks) softmax_slice(const SoftmaxSlice call) {
  const int64_t first = int64_t{threadIdx.x} * A::kLanes;
  const int64_t step = int64_t{blockDim.x} * A::kLanes;
  for (int64_t row = blockIdx.x; row < call.rows; row += gridDim.x) {
    const int64_t start = row * call.width;
    const int64_t label = call.labels[row] - call.first_token;
    const float old_max = call.running_max[row];
    float largest = -INFINITY;
    for (int64_t column = first; column < call.width; column += step) {
      const auto logits = A::load(call.logits, start + column);
      for (int i = 0; i < A::kLanes; ++i) largest = fmaxf(largest, logits[i]);
    }
    largest = fmaxf(old_max, capped(block_max(largest), call.cap).value);

    float sum = 0;
    for (int64_t column = first; column < call.width; column += step) {
      const auto logits = A::load(call.logits, start + column);
      const int label_lane =
          label >= column && label < column + A::kLanes ? static_cast<int>(label - column) : -1;
      typename A::Floats weights;
#pragma unroll
      for (int i = 0; i < A::kLanes; ++i) {
        const Curve logit = capped(logits[i], call.cap);
        if (i == label_lane) call.label_logit[row] = logit.value;
        const float weight = i == label_lane ? 0 : expf(logit.value - largest);
        weights[i] = i == label_lane ? 0 : weight * logit.derivative;
        sum += weight;
      }
      A::store(weights, call.logits, start + column);
    }
    sum = block_sum(sum);

    // The reductions' barriers lie between every thread's reading of running_max and this.
    if (threadIdx.x == 0) {
      const float rescale = expf(old_max - largest);
      call.other_sum[row] = call.other_sum[row] * rescale + sum;
      call.running_max[row] = largest;
      call.rescale[row] = rescale;
    }
  }
}

// With weights p, a score's gradient is p (its weight's gradient - the mean of those under p).
template <class A>
__global__ void __launch_bounds__(kMaxRowThreads, kMinRowBlocks)
    attention_weights(const AttentionWeights call) {
  const int64_t first = int64_t{threadIdx.x} * A::kLanes;
  const int64_t step = int64_t{blockDim.x} * A::kLanes;
  for (int64_t row = blockIdx.x; row < call.rows; row += gridDim.x) {
    const int64_t start = row * call.width;
    const int64_t query = call.first_query + row % call.queries;
    const auto is_seen = [&](int64_t column) { return column <= query && query - column < call.window; };
    const auto load_grads = [&](int64_t column) {
      return call.grads == nullptr ? typename A::Floats{} : A::load(call.grads, start + column);
    };

    float largest = -INFINITY;
    for (int64_t column = first; column <= query; column += step) {
      const auto scores = A::load(call.scores, start + column);
      for (int i = 0; i < A::kLanes; ++i) largest = is_seen(column + i) ? fmaxf(largest, scores[i]) : largest;
    }
    const float sink = call.sinks == nullptr ? -INFINITY : call.sinks[row / call.queries];
    largest = fmaxf(capped(block_max(largest), call.cap).value, sink);

    float sum = 0;
    float grad_sum = 0;
    for (int64_t column = first; column <= query; column += step) {
      const auto scores = A::load(call.scores, start + column);
      const auto grads = load_grads(column);
#pragma unroll
      for (int i = 0; i < A::kLanes; ++i) {
        if (!is_seen(column + i)) continue;
        const float term = expf(capped(scores[i], call.cap).value - largest);
        sum += term;
        grad_sum += term * grads[i];
      }
    }
    const float inverse = 1 / (block_sum(sum) + expf(sink - largest));
    const float mean_grad = call.grads == nullptr ? 0 : block_sum(grad_sum) * inverse;

    for (int64_t column = first; column < call.width; column += step) {
      auto scores = A::load(call.scores, start + column);
      auto grads = load_grads(column);
#pragma unroll
      for (int i = 0; i < A::kLanes; ++i) {
        const Curve score = capped(scores[i], call.cap);
        scores[i] = is_seen(column + i) ? expf(score.value - largest) * inverse : 0;
        grads[i] = is_seen(column + i) ? scores[i] * score.derivative * (grads[i] - mean_grad) : 0;
      }
      A::store(scores, call.scores, start + column);
      if (call.grads != nullptr) A::store(grads, call.grads, start + column);
    }
  }
}

}  // namespace

void enqueue(const Queue& queue, const SoftmaxSlice& call) {
  with_access(call.type, {call.logits}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("softmax_slice", softmax_slice<A>, grid_for_rows(call.rows, call.width / A::kLanes), call);
  });
}

void enqueue(const Queue& queue, const AttentionWeights& call) {
  with_access(call.type, {call.scores, call.grads}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("attention_weights", attention_weights<A>, grid_for_rows(call.rows, call.width / A::kLanes),
                 call);
  });
}

}  // namespace peftrun::kernels::cuda
