#include "kernels/api/mix_rows.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace peftrun::kernels::cuda {
namespace {

template <class A>
__global__ void __launch_bounds__(kBlockThreads) mix_rows(const MixRows call) {
  for (int64_t item = first_item(); item < call.rows * call.width / A::kLanes; item += item_step()) {
    const auto [row, column] = place_of<A>(item, call.width);
    typename A::Floats sum{};
    for (int64_t choice = row * call.top_k; choice < (row + 1) * call.top_k; ++choice) {
      if (call.places[choice] < 0) continue;
      const auto x = A::load(call.x, call.places[choice] * call.width + column);
      const float weight = call.weights == nullptr ? 1 : call.weights[choice];
      for (int i = 0; i < A::kLanes; ++i) sum[i] += x[i] * weight;
    }
    A::store(sum, call.y, item * A::kLanes);
  }
}

template <class A>
__global__ void __launch_bounds__(kMaxRowThreads, kMinRowBlocks)
    mix_rows_backward(const MixRowsBackward call) {
  const int64_t first = int64_t{threadIdx.x} * A::kLanes;
  const int64_t step = int64_t{blockDim.x} * A::kLanes;
  for (int64_t choice = blockIdx.x; choice < call.rows * call.top_k; choice += gridDim.x) {
    const int64_t y_start = choice / call.top_k * call.width;
    const int64_t x_start = call.places[choice] * call.width;
    const float weight = call.weights[choice];
    float dot = 0;
    for (int64_t column = first; x_start >= 0 && column < call.width; column += step) {
      auto grad = A::load(call.y_grad, y_start + column);
      const auto x = A::load(call.x, x_start + column);
      for (int i = 0; i < A::kLanes; ++i) {
        dot += grad[i] * x[i];
        grad[i] *= weight;
      }
      A::store(grad, call.x_grad, x_start + column);
    }
    dot = block_sum(dot);
    if (threadIdx.x == 0) call.weights_grad[choice] = dot;
  }
}

}  // namespace

void enqueue(const Queue& queue, const MixRows& call) {
  with_access(call.type, {call.x, call.y}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("mix_rows", mix_rows<A>, grid_for_items(call.rows * call.width / A::kLanes), call);
  });
}

void enqueue(const Queue& queue, const MixRowsBackward& call) {
  with_access(call.type, {call.y_grad, call.x, call.x_grad}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("mix_rows_backward", mix_rows_backward<A>,
                 grid_for_rows(call.rows * call.top_k, call.width / A::kLanes), call);
  });
}

}  // namespace peftrun::kernels::cuda
