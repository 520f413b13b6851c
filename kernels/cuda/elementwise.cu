#include "kernels/api/dora_scales.hpp"
#include "kernels/api/dropout.hpp"
#include "kernels/api/rotary.hpp"
#include "kernels/api/scale_columns.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/dropout_mask.hpp"

namespace peftrun::kernels::cuda {
namespace {

// The matrix here has a row for each head, with a column for each pair.
template <class A>
__global__ void __launch_bounds__(kBlockThreads) rotary(const Rotary call) {
  const int64_t half = call.pairs;
  for (int64_t item = first_item(); item < call.rows * call.heads * half / A::kLanes; item += item_step()) {
    const auto [head, column] = place_of<A>(item, half);
    const int64_t row = head / call.heads;
    const int64_t at = row * call.stride + (head - row * call.heads) * call.head_size + column;
    const auto cos = A::load_floats(call.cos, row * half + column);
    const auto sin = A::load_floats(call.sin, row * half + column);
    const auto a = A::load(call.x, at);
    const auto b = A::load(call.x, at + half);
    typename A::Floats rotated_a;
    typename A::Floats rotated_b;
    for (int i = 0; i < A::kLanes; ++i) {
      const float across = call.backward ? -sin[i] : sin[i];
      rotated_a[i] = a[i] * cos[i] - b[i] * across;
      rotated_b[i] = b[i] * cos[i] + a[i] * across;
    }
    A::store(rotated_a, call.x, at);
    A::store(rotated_b, call.x, at + half);
  }
}

// What follows from the probability is worked out on the host: the threshold takes float64, which most GPUs
// are slow at.
struct DropoutArguments : Dropout {
  uint32_t threshold;
  float scale;
};

template <class A>
__global__ void __launch_bounds__(kBlockThreads) dropout(const DropoutArguments call) {
  for (int64_t item = first_item(); item < call.rows * call.width / A::kLanes; item += item_step()) {
    const auto x = A::load(call.x, item * A::kLanes);
    auto y = call.accumulate ? A::load(call.y, item * A::kLanes) : typename A::Floats{};
    const auto [row, column] = place_of<A>(item, call.width);
    const uint64_t key = call.row_keys[row] ^ call.module_key;
    for (int i = 0; i < A::kLanes; ++i) {
      if (dropout_draw(key, static_cast<uint32_t>(column) + i) >= call.threshold) y[i] += x[i] * call.scale;
    }
    A::store(y, call.y, item * A::kLanes);
  }
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads) scale_columns(const ScaleColumns call) {
  for (int64_t item = first_item(); item < call.rows * call.width / A::kLanes; item += item_step()) {
    const auto [row, column] = place_of<A>(item, call.width);
    auto y = A::load(call.y, row * call.stride + column);
    const auto scale = A::load_floats(call.scale, column);
    if (call.unscaled != nullptr) A::store(y, call.unscaled, item * A::kLanes);
    for (int i = 0; i < A::kLanes; ++i) y[i] *= scale[i];
    A::store(y, call.y, row * call.stride + column);
  }
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads) dora_scales(const DoraScales call) {
  for (int64_t item = first_item(); item < call.experts * call.width; item += item_step()) {
    const auto [expert, row] = place_of<A>(item, call.width);
    const float* b = call.b + expert * call.b_stride + row * call.rank;
    float added = 0;
    for (int64_t r = 0; r < call.rank; ++r)
      added += A::load(call.paired, (expert * call.rank + r) * call.width + row)[0] * b[r];
    const float square = call.base_squares[item] + added;
    const float norm = sqrtf(square < kSmallestDoraSquare ? kSmallestDoraSquare : square);  // NaN stays.
    const float scale = call.magnitudes[expert * call.magnitude_stride + row] / norm + kLeastDoraScale;
    call.norms[item] = norm;
    call.scales[item] = scale;
    call.scaled_norms[item] = scale * norm;
  }
}

}  // namespace

// It is small, so a thread takes one element.
void enqueue(const Queue& queue, const DoraScales& call) {
  with_access(call.type, {}, {1}, [&](auto access) {
    using A = decltype(access);
    if constexpr (A::kLanes == 1)
      queue.launch("dora_scales", dora_scales<A>, grid_for_items(call.experts * call.width), call);
  });
}

void enqueue(const Queue& queue, const Rotary& call) {
  const int64_t half = call.pairs;
  with_access(call.type, {call.x, call.cos, call.sin}, {call.stride, call.head_size, half}, [&](auto access) {
    using A = decltype(access);
    queue.launch("rotary", rotary<A>, grid_for_items(call.rows * call.heads * half / A::kLanes), call);
  });
}

void enqueue(const Queue& queue, const Dropout& call) {
  const DropoutArguments arguments{call, dropout_threshold(call.probability), 1 / (1 - call.probability)};
  with_access(call.type, {call.x, call.y}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("dropout", dropout<A>, grid_for_items(call.rows * call.width / A::kLanes), arguments);
  });
}

void enqueue(const Queue& queue, const ScaleColumns& call) {
  with_access(call.type, {call.y, call.scale, call.unscaled}, {call.stride, call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("scale_columns", scale_columns<A>, grid_for_items(call.rows * call.width / A::kLanes), call);
  });
}

}  // namespace peftrun::kernels::cuda
