#include "kernels/api/convolution.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/curves.cuh"
#include "kernels/cuda/launch.cuh"

// A thread walks down a strip of rows, one access wide. It keeps the weights in registers, and finds the
// earlier rows in the cache.
namespace peftrun::kernels::cuda {
namespace {

constexpr int kTaps = kConvolutionTaps;
constexpr int64_t kStripRows = 16;

template <class A>
struct Filter {
  typename A::Floats weights[kTaps];  // By how many rows they look back.
  typename A::Floats bias{};

  __device__ Filter(const float* weight, const float* biases, int64_t width, int64_t column) {
    if (biases != nullptr) bias = A::load_floats(biases, column);
#pragma unroll
    for (int back = 0; back < kTaps; ++back)
      weights[back] = A::load_floats(weight, (kTaps - 1 - back) * width + column);
  }

  // At an element whose row has `position` rows of its sequence before it.
  __device__ typename A::Floats sum(const void* x, int64_t at, int64_t width, int64_t position) const {
    typename A::Floats sums = bias;
#pragma unroll
    for (int back = 0; back < kTaps; ++back) {
      if (back > position) continue;
      const auto values = A::load(x, at - back * width);
      for (int i = 0; i < A::kLanes; ++i) sums[i] += weights[back][i] * values[i];
    }
    return sums;
  }
};

template <class A>
__host__ __device__ int64_t count_strips(int64_t rows, int64_t width) {
  return divide_up(rows, kStripRows) * (width / A::kLanes);
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads, 2) convolve(const Convolve call) {
  for (int64_t item = first_item(); item < count_strips<A>(call.rows, call.width); item += item_step()) {
    const Place strip = place_of<A>(item, call.width);
    const int64_t first = strip.row * kStripRows;
    const Filter<A> filter(call.weight, call.bias, call.width, strip.column);
    RowPositions positions(call.boundaries, call.sequences, first);
    for (int64_t row = first; row < first + kStripRows && row < call.rows; ++row) {
      const int64_t at = row * call.width + strip.column;
      auto y = filter.sum(call.x, at, call.width, positions.of(row));
      if (call.activates) {
        for (int i = 0; i < A::kLanes; ++i) y[i] = activated(y[i], Activation::kSilu).value;
      }
      A::store(y, call.y, at);
    }
  }
}

// Each row adds to the gradients of the rows that it read, so one is complete three rows later.
template <class A>
__global__ void __launch_bounds__(kBlockThreads, 1) convolve_backward(const ConvolveBackward call) {
  for (int64_t item = first_item(); item < count_strips<A>(call.rows, call.width); item += item_step()) {
    const Place strip = place_of<A>(item, call.width);
    const int64_t first = strip.row * kStripRows;
    const Filter<A> filter(call.weight, call.bias, call.width, strip.column);
    RowPositions positions(call.boundaries, call.sequences, first);
    typename A::Floats grads[kTaps] = {};  // Of this row, and of those before it.
    for (int64_t row = first, done = first - (kTaps - 1); done < first + kStripRows && done < call.rows;
         ++row, ++done) {
      if (row < call.rows) {
        const int64_t at = row * call.width + strip.column;
        const int64_t position = positions.of(row);
        auto grad = A::load(call.y_grad, at);
        if (call.activates) {
          const auto sums = filter.sum(call.x, at, call.width, position);
          for (int i = 0; i < A::kLanes; ++i) grad[i] *= activated(sums[i], Activation::kSilu).derivative;
        }
#pragma unroll
        for (int back = 0; back < kTaps; ++back) {
          if (back > position) continue;
          for (int i = 0; i < A::kLanes; ++i) grads[back][i] += filter.weights[back][i] * grad[i];
        }
      }
      if (done >= first) A::store(grads[kTaps - 1], call.x_grad, done * call.width + strip.column);
#pragma unroll
      for (int back = kTaps - 1; back > 0; --back) grads[back] = grads[back - 1];
      grads[0] = {};
    }
  }
}

}  // namespace

void enqueue(const Queue& queue, const Convolve& call) {
  with_access(call.type, {call.x, call.weight, call.bias, call.y}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("convolve", convolve<A>, grid_for_items(count_strips<A>(call.rows, call.width)), call);
  });
}

void enqueue(const Queue& queue, const ConvolveBackward& call) {
  with_access(call.type, {call.y_grad, call.x, call.weight, call.bias, call.x_grad}, {call.width},
              [&](auto access) {
                using A = decltype(access);
                queue.launch("convolve_backward", convolve_backward<A>,
                             grid_for_items(count_strips<A>(call.rows, call.width)), call);
              });
}

}  // namespace peftrun::kernels::cuda
