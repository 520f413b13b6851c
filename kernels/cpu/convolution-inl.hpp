// The causal convolution, over rows [begin, end), and its gradient, over tiles.
#if defined(PEFTRUN_CONVOLUTION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_CONVOLUTION_INL
#undef PEFTRUN_CONVOLUTION_INL
#else
#define PEFTRUN_CONVOLUTION_INL
#endif

#include <algorithm>

#include "kernels/api/convolution.hpp"
#include "kernels/cpu/curves-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

constexpr int64_t kLastTap = kConvolutionTaps - 1;
constexpr int64_t kConvolutionTileRows = 64;
constexpr int64_t kConvolutionTileColumns = 1024;

// `x` points at a row, which has `position` rows of its sequence before it.
template <class T, class Place, class Call>
HWY_INLINE Curve convolved(Place at, const T* x, const Call& call, int64_t column, int64_t position) {
  const float* weight = call.weight + column;
  const int64_t width = call.width;
  Floats sum = hn::Mul(at.load(x), at.load(weight + kLastTap * width));
  if (call.bias != nullptr) sum = hn::Add(sum, at.load(call.bias + column));
  HWY_UNROLL(4)
  for (int64_t back = 1; back <= kLastTap; ++back) {
    if (back <= position)
      sum = hn::MulAdd(at.load(x - back * width), at.load(weight + (kLastTap - back) * width), sum);
  }
  return call.activates ? activated(sum, Activation::kSilu) : Curve{sum, splat(1)};
}

template <class T>
void compute(const Convolve call, int64_t begin, int64_t end) {
  RowPositions positions(call.boundaries, call.sequences, begin);
  for (int64_t row = begin; row < end; ++row) {
    const int64_t position = positions.of(row);
    const T* x = static_cast<const T*>(call.x) + row * call.width;
    T* y = static_cast<T*>(call.y) + row * call.width;
    for_each_vector(call.width,
                    [&](auto at) PEFTRUN_INLINE { at.store(convolved(at, x, call, 0, position).value, y); });
  }
}

// A row's gradient comes from the sums of that row and the next three, whose gradients a ring keeps.
template <class T>
void compute(const ConvolveBackward call, int64_t begin, int64_t end) {
  HWY_ALIGN float ring[kConvolutionTaps][kConvolutionTileColumns];
  const int64_t tiles_across = hwy::DivCeil(call.width, kConvolutionTileColumns);
  for (int64_t tile = begin; tile < end; ++tile) {
    const int64_t first_row = tile / tiles_across * kConvolutionTileRows;
    const int64_t column = tile % tiles_across * kConvolutionTileColumns;
    const int64_t columns = std::min(kConvolutionTileColumns, call.width - column);
    const float* weight = call.weight + column;
    RowPositions positions(call.boundaries, call.sequences, first_row);
    int64_t ring_positions[kConvolutionTaps] = {};
    for (int64_t row = first_row; row < std::min(first_row + kConvolutionTileRows, call.rows) + kLastTap;
         ++row) {
      const int64_t position = ring_positions[row % kConvolutionTaps] =
          row < call.rows ? positions.of(row) : 0;
      if (row < call.rows) {
        const T* x = static_cast<const T*>(call.x) + row * call.width + column;
        const T* y_grad = static_cast<const T*>(call.y_grad) + row * call.width + column;
        float* sum_grad = ring[row % kConvolutionTaps];
        for_each_vector(columns, [&](auto at) PEFTRUN_INLINE {
          at.store(hn::Mul(at.load(y_grad), convolved(at, x, call, column, position).derivative), sum_grad);
        });
      }
      const int64_t done = row - kLastTap;
      if (done < first_row) continue;
      const float* readers[kConvolutionTaps];  // Null for a row of another sequence.
      for (int64_t ahead = 0; ahead <= kLastTap; ++ahead) {
        const int64_t slot = (done + ahead) % kConvolutionTaps;
        readers[ahead] = ring_positions[slot] >= ahead ? ring[slot] : nullptr;
      }
      T* x_grad = static_cast<T*>(call.x_grad) + done * call.width + column;
      for_each_vector(columns, [&](auto at) PEFTRUN_INLINE {
        Floats sum = splat(0);
        HWY_UNROLL(4)
        for (int64_t ahead = 0; ahead <= kLastTap; ++ahead) {
          if (readers[ahead] != nullptr)
            sum = hn::MulAdd(at.load(readers[ahead]), at.load(weight + (kLastTap - ahead) * call.width), sum);
        }
        at.store(sum, x_grad);
      });
    }
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
