// What the readers of a PackedMatrix share: its experts, its scales, and types that are known only when
// running.
#if defined(PEFTRUN_STORED_WEIGHTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_STORED_WEIGHTS_INL
#undef PEFTRUN_STORED_WEIGHTS_INL
#else
#define PEFTRUN_STORED_WEIGHTS_INL
#endif

#include <algorithm>

#include "kernels/api/packed_matmul.hpp"
#include "kernels/cpu/nibbles-inl.hpp"
#include "kernels/cpu/panels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// Calls `body` with `data` as a pointer to elements of the type.
template <class Void, class Body>
HWY_INLINE void with_elements(Type type, Void* data, const Body& body) {
  const auto as = [data]<class T>(T /*element*/) {
    return static_cast<std::conditional_t<std::is_const_v<Void>, const T, T>*>(data);
  };
  if (type == Type::kFloat32) return body(as(0.0F));
  if (type == Type::kBFloat16) return body(as(hwy::bfloat16_t{}));
  body(as(hwy::float16_t{}));
}

// `to` is filled up to a whole vector.
inline void widen_elements(Type type, const void* from, int64_t first, int64_t count, float* to) {
  with_elements(type, from, [&](const auto* values) PEFTRUN_INLINE {
    for_each_vector(
        count, [&](auto at) PEFTRUN_INLINE { WholeVector{at.column}.store(at.load(values + first), to); });
  });
}

inline void narrow_elements(Type type, const float* from, int64_t count, void* to, int64_t first) {
  with_elements(type, to, [&](auto* values) PEFTRUN_INLINE {
    for_each_vector(count, [&](auto at) PEFTRUN_INLINE { at.store(at.load(from), values + first); });
  });
}

HWY_INLINE int64_t row_start(const Rows& rows, int64_t row) {
  return rows.stride * (rows.indices == nullptr ? row : rows.indices[row]);
}

// Part of a row as floats: where it lies if it can, or else in `buffer`.
HWY_INLINE const float* float_row(Type type, const Rows& rows, int64_t row, int64_t column, int64_t count,
                                  float* buffer) {
  if (type == Type::kFloat32) return static_cast<const float*>(rows.data) + row_start(rows, row) + column;
  widen_elements(type, rows.data, row_start(rows, row) + column, count, buffer);
  return buffer;
}

template <class T>
HWY_INLINE const T* bytes_later(const T* array, int64_t bytes) {
  if (array == nullptr) return nullptr;
  return static_cast<const T*>(static_cast<const void*>(reinterpret_cast<const std::byte*>(array) + bytes));
}

HWY_INLINE PackedMatrix expert_matrix(PackedMatrix matrix, int64_t expert) {
  const auto advance = [&](auto*&... arrays) {
    ((arrays = bytes_later(arrays, expert * matrix.expert_bytes)), ...);
  };
  advance(matrix.codes, matrix.scales, matrix.scale_levels, matrix.scale_codes, matrix.scale_offset,
          matrix.zero_points, matrix.column_groups);
  if (matrix.row_scales != nullptr) matrix.row_scales += expert * matrix.rows;
  return matrix;
}

// Rows or columns [first, first + count).
struct Span {
  int64_t first;
  int64_t count;

  int64_t end() const { return first + count; }
};

HWY_INLINE Span expert_span(const ExpertRows& groups, int64_t expert) {
  if (groups.offsets == nullptr) return {0, groups.rows};
  return {groups.offsets[expert], groups.offsets[expert + 1] - groups.offsets[expert]};
}

HWY_INLINE bool is_scaled(const PackedMatrix& matrix) {
  return matrix.factor != 1 || matrix.row_scales != nullptr;
}

HWY_INLINE float row_factor(const PackedMatrix& matrix, int64_t row) {
  return matrix.row_scales == nullptr ? matrix.factor : matrix.factor * matrix.row_scales[row];
}

// Whether a call of this type reads the stored values unchanged.
HWY_INLINE bool is_read_as_stored(const PackedMatrix& matrix, Type type) {
  return matrix.encoding == Encoding::kDense && !is_scaled(matrix) &&
         (type == Type::kFloat32 || type == matrix.stored_type);
}

HWY_INLINE const NibbleLevels& levels_of(CodeBook book) {
  static constexpr NibbleLevels kNf4(kNf4Table.levels);
  static constexpr NibbleLevels kFp4(kFp4Table.levels);
  return book == CodeBook::kNf4 ? kNf4 : kFp4;
}

HWY_INLINE float block_scale(const PackedMatrix& matrix, uint64_t block) {
  const auto* scales = static_cast<const float*>(matrix.scales);
  if (matrix.scale_codes == nullptr) return scales[block];
  return matrix.scale_levels[matrix.scale_codes[block]] * scales[block / kScaleBlock] + *matrix.scale_offset;
}

// In every lane, as is the zero point.
HWY_INLINE Floats group_scale(const PackedMatrix& matrix, int64_t group) {
  if (matrix.scale_levels != nullptr)
    return splat(matrix.scale_levels[static_cast<const uint8_t*>(matrix.scales)[group]]);
  if (matrix.stored_type == Type::kFloat32) return splat(static_cast<const float*>(matrix.scales)[group]);
  const auto bits =
      hn::Set(hn::Rebind<uint16_t, FloatTag>(), static_cast<const uint16_t*>(matrix.scales)[group]);
  if (matrix.stored_type == Type::kBFloat16)
    return widen(hn::BitCast(hn::Rebind<hwy::bfloat16_t, FloatTag>(), bits));
  return widen(hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), bits));
}

HWY_INLINE Floats group_zero_point(const PackedMatrix& matrix, int64_t group) {
  const int zero_point = matrix.zero_points == nullptr ? matrix.zero_point : matrix.zero_points[group];
  return hn::ConvertTo(kFloats, hn::Set(hn::RebindToSigned<FloatTag>(), zero_point));
}

// Where dequantized weights go, in whole aligned vectors: into panels, or with the default stride into rows.
struct FloatPlaces {
  float* data;
  int64_t row_stride;
  int64_t panel_stride = kPanelColumns;

  HWY_INLINE float* at(int64_t row, uint64_t column) const {
    return data + row * row_stride + column / kPanelColumns * panel_stride + column % kPanelColumns;
  }
  HWY_INLINE void store(Floats values, int64_t row, int64_t column) const {
    hn::Store(values, kFloats, at(row, column));
  }
};

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
