// Dequantizes part of a group-wise matrix.
#if defined(PEFTRUN_GROUPWISE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_GROUPWISE_INL
#undef PEFTRUN_GROUPWISE_INL
#else
#define PEFTRUN_GROUPWISE_INL
#endif

#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/cpu/stored_weights-inl.hpp"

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

// For where a vector's lanes may lie in different groups: each gathers its own from a row of the grid.
class GatheredGroups {
 public:
  GatheredGroups(const PackedMatrix& matrix, Span columns)
      : scales_(matrix.groups_per_row()), zero_points_(scales_.size()), group_of_(columns.count + kLanes) {
    if (matrix.column_groups != nullptr) {
      std::copy_n(matrix.column_groups + columns.first, columns.count, group_of_.data());
      return;
    }
    for (int64_t i = 0; i < columns.count; ++i)
      group_of_[i] = static_cast<int32_t>((columns.first + i) / matrix.group_width);
  }

  HWY_NOINLINE void read(const PackedMatrix& matrix, int64_t first_group) {
    for (int64_t i = 0; i < std::ssize(scales_); ++i) {
      scales_[i] = hn::GetLane(group_scale(matrix, first_group + i));
      zero_points_[i] = hn::GetLane(group_zero_point(matrix, first_group + i));
    }
    // Gathers take most of the time, and a symmetric row needs none for its zero points.
    is_symmetric_ = std::ranges::count(zero_points_, zero_points_[0]) == std::ssize(zero_points_);
  }

  HWY_INLINE Floats scales(int64_t column) const { return gather(scales_, column); }
  HWY_INLINE Floats zero_points(int64_t column) const {
    return is_symmetric_ ? splat(zero_points_[0]) : gather(zero_points_, column);
  }

 private:
  HWY_INLINE Floats gather(const std::vector<float>& values, int64_t column) const {
    return hn::GatherIndex(kFloats, values.data(),
                           hn::LoadU(hn::RebindToSigned<FloatTag>(), &group_of_[column]));
  }

  std::vector<float> scales_;
  std::vector<float> zero_points_;
  std::vector<int32_t> group_of_;
  bool is_symmetric_ = false;
};

template <CodeType kType>
HWY_NOINLINE void dequantize_groups(const PackedMatrix matrix, Span rows, Span columns,
                                    const FloatPlaces to) {
  constexpr int64_t kRowsAhead = 16;
  const int64_t row_bytes = matrix.row_bytes();
  const int64_t groups = matrix.groups_per_row();
  const int64_t width = matrix.group_width;
  const int64_t first_group = columns.first / width;
  std::optional<GatheredGroups> gathered;
  if (matrix.column_groups != nullptr || (width % kLanes != 0 && groups > 1))
    gathered.emplace(matrix, columns);

  for (int64_t i = 0; i < rows.count; ++i) {
    const int64_t row = rows.first + i;
    const int64_t grid_start = row / matrix.group_rows * groups;
    const uint8_t* codes =
        static_cast<const uint8_t*>(matrix.codes) + row * row_bytes + columns.first * bits_of(kType) / 8;
    const auto decode = [&](auto at, [[maybe_unused]] Floats zero_point, Floats scale) PEFTRUN_INLINE {
      Floats values = code_values<kType>(codes, at);
      if constexpr (is_integer(kType)) values = hn::Sub(values, zero_point);
      to.store(hn::Mul(values, scale), i, at.column);
    };
    if (gathered) {
      gathered->read(matrix, grid_start);
      for_each_vector(columns.count, [&](auto at) PEFTRUN_INLINE {
        decode(at, gathered->zero_points(at.column), gathered->scales(at.column));
      });
      continue;
    }
    for (int64_t group = first_group, column = 0; column < columns.count; ++group) {
      hwy::Prefetch(codes + kRowsAhead * row_bytes + column * bits_of(kType) / 8);
      const Floats zero_point = group_zero_point(matrix, grid_start + group);
      const Floats scale = group_scale(matrix, grid_start + group);
      const int64_t group_end = std::min((group + 1) * width - columns.first, columns.count);
      for (; column + kLanes <= group_end; column += kLanes) decode(WholeVector{column}, zero_point, scale);
      if (column == group_end) continue;
      decode(PartVector{column, static_cast<size_t>(group_end - column)}, zero_point, scale);
      break;
    }
  }
}

inline void dequantize_groupwise(const PackedMatrix& matrix, Span rows, Span columns, const FloatPlaces& to) {
  switch (matrix.code_type) {
    case CodeType::kUint4:
      return dequantize_groups<CodeType::kUint4>(matrix, rows, columns, to);
    case CodeType::kUint8:
      return dequantize_groups<CodeType::kUint8>(matrix, rows, columns, to);
    case CodeType::kE2m1:
      return dequantize_groups<CodeType::kE2m1>(matrix, rows, columns, to);
    case CodeType::kE4m3:
      return dequantize_groups<CodeType::kE4m3>(matrix, rows, columns, to);
  }
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
