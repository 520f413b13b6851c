// Group-wise dequantization, over rows [begin, end).
#if defined(PEFTRUN_GROUPWISE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_GROUPWISE_INL
#undef PEFTRUN_GROUPWISE_INL
#else
#define PEFTRUN_GROUPWISE_INL
#endif

#include <algorithm>
#include <vector>

#include "kernels/api/groupwise.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// The values of a vector's worth of codes. The small floats go through float16, whose conversion, unlike
// float32 arithmetic, takes subnormals at full speed.
template <CodeType kType>
HWY_INLINE Floats code_values(const uint8_t* packed) {
  const hn::Rebind<uint8_t, FloatTag> bytes;
  const hn::Rebind<hwy::float16_t, FloatTag> halves;
  auto codes = hn::Zero(bytes);
  if constexpr (bits_of(kType) == 4) {
    const auto pairs = hn::ResizeBitCast(bytes, hn::LoadU(hn::Half<decltype(bytes)>(), packed));
    codes = hn::InterleaveLower(bytes, hn::And(pairs, hn::Set(bytes, 15)), hn::ShiftRight<4>(pairs));
  } else {
    codes = hn::LoadU(bytes, packed);
  }
  if constexpr (kType == CodeType::kE2m1) {
    // Each value's float16 has a low byte of zero, and this high one.
    static constexpr uint8_t kHighBytes[16] = {0x00, 0x38, 0x3C, 0x3E, 0x40, 0x42, 0x44, 0x46,
                                               0x80, 0xB8, 0xBC, 0xBE, 0xC0, 0xC2, 0xC4, 0xC6};
    const auto high = hn::TableLookupBytes(hn::LoadU(hn::Full128<uint8_t>(), kHighBytes), codes);
    return widen(
        hn::BitCast(halves, hn::ShiftLeft<8>(hn::PromoteTo(hn::Rebind<uint16_t, FloatTag>(), high))));
  } else if constexpr (kType == CodeType::kE4m3) {
    // The shift leaves the extended sign in the two highest bits. float16's exponent bias is greater by 8.
    const hn::Rebind<int16_t, FloatTag> words;
    const auto extended = hn::PromoteTo(words, hn::BitCast(hn::Rebind<int8_t, FloatTag>(), codes));
    const auto bits = hn::AndNot(hn::Set(words, 0x4000), hn::ShiftLeft<7>(extended));
    return hn::Mul(widen(hn::BitCast(halves, bits)), splat(256));
  } else {
    return hn::ConvertTo(kFloats, hn::PromoteTo(hn::RebindToSigned<FloatTag>(), codes));
  }
}

template <CodeType kType>
HWY_INLINE Floats code_values(const uint8_t* row, WholeVector at) {
  return code_values<kType>(row + (at.column >> (bits_of(kType) == 4 ? 1 : 0)));
}

template <CodeType kType>
HWY_INLINE Floats code_values(const uint8_t* row, PartVector at) {
  uint8_t padded[kLanes] = {};
  std::copy_n(row + at.column * bits_of(kType) / 8, (at.count * bits_of(kType) + 7) / 8, padded);
  return code_values<kType>(padded);
}

// One row of the grid, as floats.
struct GroupRow {
  std::vector<float> scales;
  std::vector<float> zero_points;

  explicit GroupRow(const DequantizeGroupwise& call)
      : scales(call.groups_per_row()), zero_points(scales.size(), static_cast<float>(call.zero_point)) {}

  template <class S>
  HWY_INLINE void read_scales(const S* stored) {
    for_each_vector(std::ssize(scales),
                    [&](auto at) PEFTRUN_INLINE { at.store(at.load(stored), scales.data()); });
  }

  HWY_NOINLINE void read(const DequantizeGroupwise& call, int64_t grid_row) {
    const int64_t count = std::ssize(scales);
    const int64_t first = grid_row * count;
    if (call.zero_points != nullptr) std::copy_n(call.zero_points + first, count, zero_points.data());
    if (call.scale_levels != nullptr) {
      const uint8_t* codes = static_cast<const uint8_t*>(call.scales) + first;
      for (int64_t i = 0; i < count; ++i) scales[i] = call.scale_levels[codes[i]];
    } else if (call.scale_type == Type::kFloat32) {
      read_scales(static_cast<const float*>(call.scales) + first);
    } else if (call.scale_type == Type::kBFloat16) {
      read_scales(static_cast<const hwy::bfloat16_t*>(call.scales) + first);
    } else {
      read_scales(static_cast<const hwy::float16_t*>(call.scales) + first);
    }
  }
};

template <class T, CodeType kType>
void dequantize_groupwise(const DequantizeGroupwise call, int64_t begin, int64_t end) {
  if (call.width == 0) return;
  // Where a vector's lanes may lie in different groups, each gathers its own scale.
  const bool gathers =
      call.column_groups != nullptr || (call.group_width % kLanes != 0 && call.group_width < call.width);
  std::vector<int32_t> column_groups(gathers ? call.width + kLanes : 0);
  for (int64_t column = 0; gathers && column < call.width; ++column) {
    column_groups[column] = call.column_groups != nullptr ? call.column_groups[column]
                                                          : static_cast<int32_t>(column / call.group_width);
  }
  GroupRow groups(call);
  const float* scales = groups.scales.data();
  const float* zero_points = groups.zero_points.data();
  const int32_t* group_of = column_groups.data();

  for (int64_t row = begin; row < end; ++row) {
    if (row == begin || row % call.group_rows == 0) groups.read(call, row / call.group_rows);
    const uint8_t* codes = call.codes + row * call.row_bytes();
    T* weights = static_cast<T*>(call.weights) + row * call.width;
    const auto decode = [&](auto at, [[maybe_unused]] Floats zero_point, Floats scale) PEFTRUN_INLINE {
      Floats values = code_values<kType>(codes, at);
      if constexpr (is_integer(kType)) values = hn::Sub(values, zero_point);
      at.store(hn::Mul(values, scale), weights);
    };
    if (gathers) {
      // Gathers take most of the time, and a symmetric row needs none for its zero points.
      const bool is_symmetric =
          std::ranges::count(groups.zero_points, zero_points[0]) == std::ssize(groups.scales);
      const Floats first_zero_point = splat(zero_points[0]);
      for_each_vector(call.width, [&](auto at) PEFTRUN_INLINE {
        const auto group = hn::LoadU(hn::RebindToSigned<FloatTag>(), group_of + at.column);
        decode(at, is_symmetric ? first_zero_point : hn::GatherIndex(kFloats, zero_points, group),
               hn::GatherIndex(kFloats, scales, group));
      });
      continue;
    }
    for (int64_t group = 0, column = 0; column < call.width; ++group) {
      const Floats zero_point = splat(zero_points[group]);
      const Floats scale = splat(scales[group]);
      const int64_t group_end = std::min(column + call.group_width, call.width);
      for (; column + kLanes <= group_end; column += kLanes) decode(WholeVector{column}, zero_point, scale);
      if (column == group_end) continue;
      decode(PartVector{column, static_cast<size_t>(group_end - column)}, zero_point, scale);
      break;
    }
  }
}

template <class T>
void compute(const DequantizeGroupwise call, int64_t begin, int64_t end) {
  switch (call.code_type) {
    case CodeType::kUint4:
      return dequantize_groupwise<T, CodeType::kUint4>(call, begin, end);
    case CodeType::kUint8:
      return dequantize_groupwise<T, CodeType::kUint8>(call, begin, end);
    case CodeType::kE2m1:
      return dequantize_groupwise<T, CodeType::kE2m1>(call, begin, end);
    case CodeType::kE4m3:
      return dequantize_groupwise<T, CodeType::kE4m3>(call, begin, end);
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
