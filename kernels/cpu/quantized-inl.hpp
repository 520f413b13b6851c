// Quantization and dequantization, over 4-bit blocks or int8 rows [begin, end).
#if defined(PEFTRUN_QUANTIZED_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_QUANTIZED_INL
#undef PEFTRUN_QUANTIZED_INL
#else
#define PEFTRUN_QUANTIZED_INL
#endif

#include <algorithm>
#include <array>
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

// Looks levels up in registers. A byte shuffle is a table of 16 bytes, so four of them fetch the four bytes
// of each level, and two rounds of interleaving assemble the floats. On AVX2 that is 13 cheap shuffles for 32
// weights, and no gather or permutation across the register's 128-bit halves.
class BlockDecoder {
 public:
  explicit HWY_INLINE BlockDecoder(const CodeTable& table) {
    for (size_t i = 0; i < 4; ++i) {
      uint8_t bytes[16];  // Byte i of each code's level.
      for (size_t code = 0; code < 16; ++code)
        bytes[code] = static_cast<uint8_t>(std::bit_cast<uint32_t>(table.levels[code]) >> (8 * i));
      level_bytes_[i] = hn::LoadDup128(kBytes, bytes);
    }
  }

  template <class T>
  HWY_INLINE void decode_block(const uint8_t* codes, float scale, T* weights) const {
    const auto factor = hn::Set(kOut, scale);
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kCodeBlock; i += 4 * kOutLanes) {
      const auto order = hn::Add(hn::LoadU(kBytes, kOrder.data()), hn::Set(kBytes, i % 32 / 2));
      const Bytes pairs = hn::TableLookupBytes(hn::LoadDup128(kBytes, codes + i / 32 * 16), order);
      const Bytes code =
          hn::InterleaveLower(kBytes, hn::ShiftRight<4>(pairs), hn::And(pairs, hn::Set(kBytes, 15)));
      const Bytes byte0 = hn::TableLookupBytes(level_bytes_[0], code);
      const Bytes byte1 = hn::TableLookupBytes(level_bytes_[1], code);
      const Bytes byte2 = hn::TableLookupBytes(level_bytes_[2], code);
      const Bytes byte3 = hn::TableLookupBytes(level_bytes_[3], code);
      store_two(hn::ZipLower(kWords, byte0, byte1), hn::ZipLower(kWords, byte2, byte3), factor, weights + i);
      store_two(hn::ZipUpper(kWords, byte0, byte1), hn::ZipUpper(kWords, byte2, byte3), factor,
                weights + i + 2 * kOutLanes);
    }
  }

 private:
  // 256 bits are enough to keep up with memory.
  using OutTag = hn::CappedTag<float, 8>;
  using ByteTag = hn::Repartition<uint8_t, OutTag>;
  using WordTag = hn::Repartition<uint16_t, OutTag>;
  using Bytes = hn::Vec<ByteTag>;
  using Words = hn::Vec<WordTag>;
  static constexpr OutTag kOut{};
  static constexpr ByteTag kBytes{};
  static constexpr WordTag kWords{};
  static constexpr int64_t kOutLanes = hn::MaxLanes(kOut);

  // Interleaving stays within a 128-bit half, so each half must start with the code bytes of its own four
  // lanes of each of the four output vectors.
  static constexpr auto kOrder = [] {
    std::array<uint8_t, 4 * kOutLanes> order{};
    for (int64_t half = 0; half < kOutLanes / 4; ++half) {
      for (int64_t i = 0; i < 8; ++i) {
        order[16 * half + i] = static_cast<uint8_t>(i / 2 * (kOutLanes / 2) + 2 * half + i % 2);
      }
    }
    return order;
  }();

  template <class T>
  static HWY_INLINE void store_two(Words low, Words high, hn::Vec<OutTag> factor, T* weights) {
    const hn::Rebind<T, OutTag> stored;
    const auto first = hn::BitCast(kOut, hn::InterleaveLower(kWords, low, high));
    const auto second = hn::BitCast(kOut, hn::InterleaveUpper(kWords, low, high));
    hn::StoreU(narrow<T>(hn::Mul(first, factor)), stored, weights);
    hn::StoreU(narrow<T>(hn::Mul(second, factor)), stored, weights + kOutLanes);
  }

  Bytes level_bytes_[4];
};

HWY_INLINE float block_scale(const Dequantize4Bit& call, int64_t block) {
  if (call.scale_codes == nullptr) return call.scales[block];
  const float nested_scale = call.scales[static_cast<uint64_t>(block) / kScaleBlock];
  return call.scale_levels[call.scale_codes[block]] * nested_scale + *call.scale_offset;
}

template <class T>
void compute(const Dequantize4Bit call, int64_t begin, int64_t end) {
  constexpr int64_t kBlockBytes = kCodeBlock / 2;
  const BlockDecoder decoder(table_of(call.book));
  T* weights = static_cast<T*>(call.weights);
  const int64_t whole_end = std::min(end, call.count / kCodeBlock);
  int64_t block = begin;
  for (; block < whole_end; ++block) {
    decoder.decode_block(call.codes + block * kBlockBytes, block_scale(call, block),
                         weights + block * kCodeBlock);
  }
  if (block < end) {
    const int64_t count = call.count % kCodeBlock;
    uint8_t padded[kBlockBytes] = {};
    T decoded[kCodeBlock];
    std::copy_n(call.codes + block * kBlockBytes, (count + 1) / 2, padded);
    decoder.decode_block(padded, block_scale(call, block), decoded);
    std::copy_n(decoded, count, weights + block * kCodeBlock);
  }
}

template <class T>
void compute(const DequantizeInt8 call, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const Floats step = splat(call.scales[row] * (1.0F / 127));
    for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
      at.store(hn::Mul(at.load(call.codes + row * call.width), step),
               static_cast<T*>(call.weights) + row * call.width);
    });
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
