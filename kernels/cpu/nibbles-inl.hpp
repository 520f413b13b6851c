// Looks 4-bit codes up in a table that stays in registers.
#if defined(PEFTRUN_NIBBLES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_NIBBLES_INL
#undef PEFTRUN_NIBBLES_INL
#else
#define PEFTRUN_NIBBLES_INL
#endif

#include <array>
#include <bit>

#include "kernels/cpu/panels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

constexpr int64_t kRunCodes = 32;  // A run is the codes of 16 bytes.
constexpr int64_t kRunVectors = kRunCodes / kLanes;

// With 8 lanes, two runs fill a vector. Leaving their codes where they lie saves a fifth of a dot product's
// time.
constexpr bool kScrambles = kLanes == 8;

// Reorders the values that two runs multiply: the even ones and then the odd, a run in each half of a vector.
// `count` is a multiple of two runs, and `to` is aligned and may be `from`.
inline const float* scramble(const float* from, int64_t count, float* to) {
  if constexpr (!kScrambles) return from;
  for (int64_t first = 0; first < count; first += 2 * kRunCodes) {
    Floats ordered[2 * kRunVectors];
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kRunVectors; ++i) {
      const Floats early = load_quads(kFloats, from + first + 8 * i, kRunCodes);
      const Floats late = load_quads(kFloats, from + first + 8 * i + 4, kRunCodes);
      const Floats lower = hn::InterleaveLower(kFloats, early, late);
      const Floats upper = hn::InterleaveUpper(kFloats, early, late);
      ordered[i] = hn::InterleaveLower(kFloats, lower, upper);
      ordered[kRunVectors + i] = hn::InterleaveUpper(kFloats, lower, upper);
    }
    HWY_UNROLL(8)
    for (int64_t i = 0; i < 2 * kRunVectors; ++i) hn::Store(ordered[i], kFloats, to + first + i * kLanes);
  }
  return to;
}

struct NibbleLevels {
  float values[16]{};
  uint8_t planes[4][16]{};  // Byte i of each value.

  explicit constexpr NibbleLevels(const float (&levels)[16]) {
    for (size_t code = 0; code < 16; ++code) {
      values[code] = levels[code];
      for (size_t i = 0; i < 4; ++i)
        planes[i][code] = static_cast<uint8_t>(std::bit_cast<uint32_t>(levels[code]) >> (8 * i));
    }
  }
};

// With 16 lanes, the table is one vector. Otherwise a byte shuffle is a table of 16 bytes, so four of them
// fetch the four bytes of each level, and two rounds of interleaving assemble the floats. On AVX2 that is 13
// cheap shuffles for a run, and no gather or permutation across the register's 128-bit halves.
template <bool kHighFirst>
class NibbleTable {
 public:
  explicit HWY_INLINE NibbleTable(const NibbleLevels& levels) : values_(hn::LoadU(kFloats, levels.values)) {
    HWY_UNROLL(4)
    for (size_t i = 0; i < 4; ++i) planes_[i] = hn::LoadDup128(kBytes, levels.planes[i]);
  }

  // Calls `use(i, levels)` for each vector of a run, in order.
  template <class Use>
  HWY_INLINE void look_up(const uint8_t* codes, const Use& use) const {
    const Bytes run = hn::LoadDup128(kBytes, codes);
    if constexpr (kLanes == 16) {
      use(0, by_lanes(run, 0));
      use(1, by_lanes(run, 16));
    } else {
      HWY_UNROLL(2)
      for (int64_t i = 0; i < kRunVectors; i += 4)
        by_planes(in_interleaving_order(run, i * kLanes / 2), i, use);
    }
  }

  // The same for two runs, in the order of scramble().
  template <class Use>
  HWY_INLINE void look_up_scrambled(const uint8_t* codes, const Use& use) const {
    if constexpr (kScrambles) {
      const Bytes pairs = hn::LoadU(kBytes, codes);
      const Bytes high = hn::ShiftRight<4>(pairs);
      const Bytes low = hn::And(pairs, hn::Set(kBytes, 15));
      by_planes(kHighFirst ? high : low, 0, use);
      by_planes(kHighFirst ? low : high, kRunVectors, use);
    } else {
      look_up(codes, use);
      look_up(codes + kRunCodes / 2,
              [&](int64_t i, Floats levels) PEFTRUN_INLINE { use(kRunVectors + i, levels); });
    }
  }

  // A run of each of a vector's worth of rows, which are `stride` bytes apart, a multiple of 4. Calls
  // `use(column, levels)` with a row in each lane. Transposing the codes moves an eighth of the floats'
  // bytes.
  template <class Use>
  HWY_INLINE void look_up_transposed(const uint8_t* codes, int64_t stride, const Use& use) const {
    const auto rows = [&](int64_t first) PEFTRUN_INLINE {
      return hn::BitCast(kBytes,
                         load_quads(kFloats, reinterpret_cast<const float*>(codes + first * stride), stride));
    };
    const auto use_bytes = [&](int64_t first, Words four_rows) PEFTRUN_INLINE {
      const Bytes pairs = hn::BitCast(kBytes, four_rows);
      by_planes(hn::ShiftRight<4>(pairs), first, [&](int64_t byte, Floats levels) PEFTRUN_INLINE {
        use(2 * byte + (kHighFirst ? 0 : 1), levels);
      });
      by_planes(hn::And(pairs, hn::Set(kBytes, 15)), first, [&](int64_t byte, Floats levels) PEFTRUN_INLINE {
        use(2 * byte + (kHighFirst ? 1 : 0), levels);
      });
    };
    const Bytes a = rows(0);
    const Bytes b = rows(1);
    const Bytes c = rows(2);
    const Bytes d = rows(3);
    const Words halves[2][2] = {{hn::ZipLower(kWords, a, b), hn::ZipLower(kWords, c, d)},
                                {hn::ZipUpper(kWords, a, b), hn::ZipUpper(kWords, c, d)}};
    HWY_UNROLL(2)
    for (int64_t i = 0; i < 2; ++i) {
      use_bytes(8 * i, hn::InterleaveLower(kWords, halves[i][0], halves[i][1]));
      use_bytes(8 * i + 4, hn::InterleaveUpper(kWords, halves[i][0], halves[i][1]));
    }
  }

 private:
  using ByteTag = hn::Repartition<uint8_t, FloatTag>;
  using WordTag = hn::Repartition<uint16_t, FloatTag>;
  using Bytes = hn::Vec<ByteTag>;
  using Words = hn::Vec<WordTag>;
  static constexpr ByteTag kBytes{};
  static constexpr WordTag kWords{};

  template <class Use>
  HWY_INLINE void by_planes(Bytes code, int64_t first_vector, const Use& use) const {
    const Bytes byte0 = hn::TableLookupBytes(planes_[0], code);
    const Bytes byte1 = hn::TableLookupBytes(planes_[1], code);
    const Bytes byte2 = hn::TableLookupBytes(planes_[2], code);
    const Bytes byte3 = hn::TableLookupBytes(planes_[3], code);
    const auto use_two = [&](int64_t first, Words low, Words high) PEFTRUN_INLINE {
      use(first, hn::BitCast(kFloats, hn::InterleaveLower(kWords, low, high)));
      use(first + 1, hn::BitCast(kFloats, hn::InterleaveUpper(kWords, low, high)));
    };
    use_two(first_vector, hn::ZipLower(kWords, byte0, byte1), hn::ZipLower(kWords, byte2, byte3));
    use_two(first_vector + 2, hn::ZipUpper(kWords, byte0, byte1), hn::ZipUpper(kWords, byte2, byte3));
  }

  // Each lane takes its code's byte, and shifts its own nibble down.
  HWY_INLINE Floats by_lanes(Bytes run, uint32_t first_code) const {
    const hn::RebindToUnsigned<FloatTag> lanes;
    const auto places = hn::BitCast(kBytes, hn::ShiftRight<1>(hn::Iota(lanes, first_code)));
    const auto pairs = hn::BitCast(lanes, hn::TableLookupBytes(run, places));
    const auto shifts =
        kHighFirst ? hn::Dup128VecFromValues(lanes, 4, 0, 4, 0) : hn::Dup128VecFromValues(lanes, 0, 4, 0, 4);
    const auto codes = hn::And(hn::Shr(pairs, shifts), hn::Set(lanes, 15));
    return hn::TableLookupLanes(values_, hn::IndicesFromVec(kFloats, codes));
  }

  // Interleaving stays within a 128-bit half, so each half must start with the codes of its own four lanes of
  // each of four vectors. A word takes one byte of codes, and a zero.
  static constexpr auto kOrder = [] {
    std::array<uint16_t, 2 * kLanes> order{};
    for (int64_t half = 0; half < kLanes / 4; ++half) {
      for (int64_t i = 0; i < 8; ++i) {
        const int64_t byte = i / 2 * (kLanes / 2) + 2 * half + i % 2;
        order[8 * half + i] = static_cast<uint16_t>(kHighFirst ? byte << 8 | 0x80 : 0x8000 | byte);
      }
    }
    return order;
  }();

  static HWY_INLINE Bytes in_interleaving_order(Bytes run, int64_t first_byte) {
    const Words order =
        hn::Add(hn::LoadU(kWords, kOrder.data()), hn::Set(kWords, first_byte << (kHighFirst ? 8 : 0)));
    const Words pairs = hn::BitCast(kWords, hn::TableLookupBytesOr0(run, hn::BitCast(kBytes, order)));
    if constexpr (kHighFirst) {
      // From 0xHL00 to 0x0L0H. Unlike a shift, the product leaves the shuffle units free.
      const Words high = hn::MulHigh(pairs, hn::Set(kWords, 0x10));
      return hn::BitCast(kBytes, hn::OrAnd(high, pairs, hn::Set(kWords, 0x0F00)));
    } else {
      return hn::BitCast(kBytes, hn::And(hn::Or(pairs, hn::ShiftLeft<4>(pairs)), hn::Set(kWords, 0x0F0F)));
    }
  }

  Floats values_;
  Bytes planes_[4];
};

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
