// Sums over each expert's rows: the gradients of an adapter's parameters.
#if defined(PEFTRUN_ROW_SUMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_ROW_SUMS_INL
#undef PEFTRUN_ROW_SUMS_INL
#else
#define PEFTRUN_ROW_SUMS_INL
#endif

#include <algorithm>
#include <span>

#include "kernels/cpu/packed_matmul-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// Copies a block of activations.
HWY_NOINLINE inline void copy_rows(Type type, const Rows from, Span rows, Span columns,
                                   const FloatPlaces to) {
  constexpr int64_t kRowsAhead = 4;  // The processor does not foresee short pieces of distant rows.
  with_elements(type, from.data, [&](const auto* data) PEFTRUN_INLINE {
    for (int64_t i = 0; i < rows.count; ++i) {
      const auto* const row = data + row_start(from, rows.first + i) + columns.first;
      const auto* const later =
          data + row_start(from, rows.first + std::min(i + kRowsAhead, rows.count - 1)) + columns.first;
      for_each_vector(columns.count, [&](auto at) PEFTRUN_INLINE {
        hwy::Prefetch(later + at.column);
        to.store(at.load(row), i, at.column);
      });
    }
  });
}

constexpr int64_t kOuterSide = 192;

// Adds to a block of an expert's total, of at most kOuterSide each way.
HWY_NOINLINE inline void add_outer_block(Type type, const AddOuterProducts::Total& total, int64_t expert,
                                         Span rows, Span down, Span across) {
  constexpr int64_t kMostRows = 96;
  constexpr int64_t kLeftStride = kOuterSide + 16;  // A column's values lie in different sets of the cache.
  HWY_ALIGN float left[kMostRows * kLeftStride];
  HWY_ALIGN float right[kMostRows * kOuterSide];
  const int64_t stride = down.count <= 16 ? 16 : kLeftStride;
  const int64_t pitch = std::min(kPanelColumns, in_whole_vectors(across.count));
  const Destination values{total.values + expert * total.expert_stride, total.width, total.factor,
                           /*accumulate=*/true};
  const int64_t step = even_part(rows.count, kMostRows);
  for (int64_t first = rows.first; first < rows.end(); first += step) {
    const Span some{first, std::min(step, rows.end() - first)};
    copy_rows(type, total.left, some, down, {left, stride});
    copy_rows(type, total.right, some, across, {right, pitch, some.count * pitch});
    for (int64_t i = 0; i < some.count && total.row_scales != nullptr; ++i) {
      const float* const scales = total.row_scales + expert * total.height + down.first;
      float* const row = left + i * stride;
      for_each_vector(down.count,
                      [&](auto at) PEFTRUN_INLINE { at.store(hn::Mul(at.load(row), at.load(scales)), row); });
    }
    multiply(Matrix{left, stride}.transposed(), {right, pitch, some.count * pitch},
             values.from(down.first, across.first), down.count, across.count, some.count);
  }
}

// Threads share a total's longer side. Items are counted from the first of this total and expert.
inline void add_outer_share(Type type, const AddOuterProducts::Total& total, int64_t expert, Span rows,
                            int64_t begin, int64_t end) {
  constexpr int64_t kStep = std::max<int64_t>(kPanelColumns, 16);
  Span down{0, total.height};
  Span across{0, total.width};
  Span& longer = total.height > total.width ? down : across;
  longer = rounded_share(begin, end, rows.count * std::min(total.height, total.width), kStep, longer.count);
  for (int64_t i = down.first; i < down.end(); i += kOuterSide) {
    for (int64_t j = across.first; j < across.end(); j += kOuterSide) {
      add_outer_block(type, total, expert, rows, {i, std::min(kOuterSide, down.end() - i)},
                      {j, std::min(kOuterSide, across.end() - j)});
    }
  }
}

// The items are single products: expert after expert, and then total after total.
inline void add_outer_products(const AddOuterProducts& call) {
  const std::span totals(call.totals, call.count);
  int64_t values = 0;
  for (const AddOuterProducts::Total& total : totals) values += total.height * total.width;
  const auto add_items = [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t expert = 0; expert < call.groups.experts; ++expert) {
      const Span rows = expert_span(call.groups, expert);
      int64_t before = rows.first * values;
      for (const AddOuterProducts::Total& total : totals) {
        const int64_t items = rows.count * total.height * total.width;
        if (items > 0 && before < end && before + items > begin)
          add_outer_share(call.type, total, expert, rows, begin - before, end - before);
        before += items;
      }
    }
  };
  parallel_for(
      hwy::DivCeil(call.groups.rows * values, kProductsPerElement), 1,
      [&](int64_t begin, int64_t end) { add_items(begin * kProductsPerElement, end * kProductsPerElement); });
}

constexpr int64_t kColumnDotsWidth = 2048;  // The sums stay in the first cache.

template <class T>
HWY_INLINE void sum_column_dots(const ColumnDots call, const T* left, int64_t part, int64_t column) {
  const int64_t first = part * ColumnDots::kPartRows;
  const Span rows = call.groups.offsets != nullptr
                        ? expert_span(call.groups, part)
                        : Span{first, std::min(ColumnDots::kPartRows, call.groups.rows - first)};
  const int64_t width = std::min(kColumnDotsWidth, call.width - column);
  float* const sums = call.dots + part * call.width + column;
  std::fill_n(sums, width, 0.0F);
  for (int64_t row = rows.first; row < rows.end(); ++row) {
    const T* const a = left + row * call.left.stride + column;
    const T* const b = static_cast<const T*>(call.right.data) + row * call.right.stride + column;
    for_each_vector(width, [&](auto at) PEFTRUN_INLINE {
      at.store(hn::MulAdd(at.load(a), at.load(b), at.load(sums)), sums);
    });
  }
}

inline void column_dots(const ColumnDots& call) {
  const int64_t across = hwy::DivCeil(call.width, kColumnDotsWidth);
  const int64_t items = call.parts() * across;
  if (items == 0) return;
  parallel_for(items, call.groups.rows * call.width / items, [&](int64_t begin, int64_t end) HWY_ATTR {
    with_elements(call.type, call.left.data, [&](const auto* left) PEFTRUN_INLINE {
      for (int64_t item = begin; item < end; ++item)
        sum_column_dots(call, left, item / across, item % across * kColumnDotsWidth);
    });
  });
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
