// Quantization, over 4-bit blocks [begin, end).
#if defined(PEFTRUN_QUANTIZED_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_QUANTIZED_INL
#undef PEFTRUN_QUANTIZED_INL
#else
#define PEFTRUN_QUANTIZED_INL
#endif

#include <algorithm>
#include <bit>

#include "kernels/api/quantized.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// Returns the block's scale.
template <class T>
HWY_INLINE float quantize_block(const T* weights, const CodeTable& table, uint8_t* packed) {
  // Compared as integers, magnitudes keep their order and NaN is the largest of all.
  const hn::RebindToSigned<FloatTag> ints;
  auto largest = hn::Zero(ints);
  for (int64_t i = 0; i < kCodeBlock; i += kLanes) {
    largest = hn::Max(largest, hn::BitCast(ints, hn::Abs(WholeVector{i}.load(weights))));
  }
  const auto scale = std::bit_cast<float>(hn::ReduceMax(ints, largest));

  if (scale == 0) {
    std::fill_n(packed, kCodeBlock / 2, 0);
    return 0;
  }
  const Floats inverse = splat(1 / scale);
  const hn::Rebind<uint8_t, FloatTag> bytes;
  uint8_t codes[kCodeBlock];
  for (int64_t i = 0; i < kCodeBlock; i += kLanes) {
    const Floats normalized = hn::Mul(WholeVector{i}.load(weights), inverse);
    auto code = hn::Zero(ints);
    HWY_UNROLL(15)
    for (const float midpoint : table.midpoints) {
      const auto above = hn::RebindMask(ints, hn::Gt(normalized, splat(midpoint)));
      code = hn::Sub(code, hn::VecFromMask(ints, above));
    }
    hn::StoreU(hn::DemoteTo(bytes, code), bytes, codes + i);
  }

  const hn::Full128<uint8_t> sixteen;
  const auto ascending = hn::LoadU(sixteen, table.ascending);
  for (int64_t i = 0; i < kCodeBlock; i += 32) {
    const auto low = hn::TableLookupBytes(ascending, hn::LoadU(sixteen, codes + i));
    const auto high = hn::TableLookupBytes(ascending, hn::LoadU(sixteen, codes + i + 16));
    const auto firsts = hn::ShiftLeft<4>(hn::ConcatEven(sixteen, high, low));
    hn::StoreU(hn::Or(firsts, hn::ConcatOdd(sixteen, high, low)), sixteen, packed + i / 2);
  }
  return scale;
}

template <class T>
void compute(const Quantize4Bit call, int64_t begin, int64_t end) {
  for (int64_t block = begin; block < end; ++block) {
    const int64_t first = block * kCodeBlock;
    const int64_t count = std::min(kCodeBlock, call.count - first);
    const T* weights = static_cast<const T*>(call.weights) + first;
    uint8_t* codes = call.codes + first / 2;
    if (count == kCodeBlock) {
      call.scales[block] = quantize_block(weights, table_of(call.book), codes);
      continue;
    }
    T padded[kCodeBlock] = {};
    uint8_t packed[kCodeBlock / 2];
    std::copy_n(weights, count, padded);
    call.scales[block] = quantize_block(padded, table_of(call.book), packed);
    if (count % 2 != 0) packed[count / 2] &= 0xF0U;
    std::copy_n(packed, (count + 1) / 2, codes);
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
