#include "kernels/api/gated_convolution.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/launch.cuh"

// A thread walks down a strip of rows, one access wide, and finds nearby rows in the cache.
namespace peftrun::kernels::cuda {
namespace {

constexpr int64_t kGatedStripRows = 8;

template <class A>
__host__ __device__ int64_t count_gated_strips(int64_t rows, int64_t width) {
  return divide_up(rows, kGatedStripRows) * (width / A::kLanes);
}

template <class A>
__device__ typename A::Floats product(typename A::Floats x, const typename A::Floats& y) {
  for (int i = 0; i < A::kLanes; ++i) x[i] *= y[i];
  return x;
}

// What C multiplies, in a row that has `position` rows of its sequence before it.
template <class A>
__device__ typename A::Floats gated_sum(const GatedConvolutionInputs& in, int64_t width, int64_t row,
                                        int64_t column, int64_t position) {
  typename A::Floats sums{};
  if (in.bias != nullptr) sums = A::load_floats(in.bias, column);
  for (int64_t back = 0; back < in.taps && back <= position; ++back) {
    const int64_t at = (row - back) * 3 * width + column;
    const auto inputs = product<A>(A::load(in.x, at), A::load(in.x, at + 2 * width));
    const auto weights = A::load_floats(in.weight, back * width + column);
    for (int i = 0; i < A::kLanes; ++i) sums[i] += weights[i] * inputs[i];
  }
  return sums;
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads, 2) gated_convolve(const GatedConvolve call) {
  const int64_t width = call.width;
  for (int64_t item = first_item(); item < count_gated_strips<A>(call.rows, width); item += item_step()) {
    const Place strip = place_of<A>(item, width);
    const int64_t first = strip.row * kGatedStripRows;
    RowPositions positions(call.in.boundaries, call.in.sequences, first);
    for (int64_t row = first; row < first + kGatedStripRows && row < call.rows; ++row) {
      const auto sums = gated_sum<A>(call.in, width, row, strip.column, positions.of(row));
      A::store(product<A>(sums, A::load(call.in.x, (3 * row + 1) * width + strip.column)), call.y,
               row * width + strip.column);
    }
  }
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads, 2)
    gated_convolve_backward(const GatedConvolveBackward call) {
  const GatedConvolutionInputs& in = call.in;
  const int64_t width = call.width;
  for (int64_t item = first_item(); item < count_gated_strips<A>(call.rows, width); item += item_step()) {
    const Place strip = place_of<A>(item, width);
    const int64_t first = strip.row * kGatedStripRows;
    RowPositions positions(in.boundaries, in.sequences, first);
    for (int64_t row = first; row < first + kGatedStripRows && row < call.rows; ++row) {
      const int64_t at = row * 3 * width + strip.column;
      const int64_t y_at = row * width + strip.column;
      const auto sums = gated_sum<A>(in, width, row, strip.column, positions.of(row));
      A::store(product<A>(sums, A::load(call.y_grad, y_at)), call.x_grad, at + width);
      typename A::Floats grad{};  // Of B * u.
      for (int64_t ahead = 0; ahead < in.taps && row + ahead < positions.sequence_end(); ++ahead) {
        const auto sum_grad = product<A>(A::load(call.y_grad, y_at + ahead * width),
                                         A::load(in.x, at + (3 * ahead + 1) * width));
        const auto weights = A::load_floats(in.weight, ahead * width + strip.column);
        for (int i = 0; i < A::kLanes; ++i) grad[i] += weights[i] * sum_grad[i];
      }
      A::store(product<A>(grad, A::load(in.x, at + 2 * width)), call.x_grad, at);
      A::store(product<A>(grad, A::load(in.x, at)), call.x_grad, at + 2 * width);
    }
  }
}

}  // namespace

void enqueue(const Queue& queue, const GatedConvolve& call) {
  with_access(call.type, {call.in.x, call.in.weight, call.in.bias, call.y}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("gated_convolve", gated_convolve<A>,
                 grid_for_items(count_gated_strips<A>(call.rows, call.width)), call);
  });
}

void enqueue(const Queue& queue, const GatedConvolveBackward& call) {
  with_access(call.type, {call.in.x, call.in.weight, call.in.bias, call.y_grad, call.x_grad}, {call.width},
              [&](auto access) {
                using A = decltype(access);
                queue.launch("gated_convolve_backward", gated_convolve_backward<A>,
                             grid_for_items(count_gated_strips<A>(call.rows, call.width)), call);
              });
}

}  // namespace peftrun::kernels::cuda
