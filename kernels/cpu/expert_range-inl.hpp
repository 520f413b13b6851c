// The part of a PackedMatmul that is one range of one expert: an ordinary matmul with several terms.
#if defined(PEFTRUN_EXPERT_RANGE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_EXPERT_RANGE_INL
#undef PEFTRUN_EXPERT_RANGE_INL
#else
#define PEFTRUN_EXPERT_RANGE_INL
#endif

#include <algorithm>
#include <span>

#include "kernels/cpu/stored_weights-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// Its rows are numbered as the call's, and its columns from the range's first.
struct ExpertRange {
  const PackedMatmul& call;
  const PackedMatmul::Range& range;
  std::span<const PackedMatmul::Term> terms;
  int64_t expert;
  int64_t first_column;  // Of y.

  PackedMatrix weights(const PackedMatmul::Term& term) const { return expert_matrix(term.weights, expert); }
  int64_t depth(const PackedMatmul::Term& term) const {
    return call.transposed ? term.weights.rows : term.weights.columns;
  }
  int64_t total_depth() const {
    int64_t total = 0;
    for (const PackedMatmul::Term& term : terms) total += depth(term);
    return total;
  }
  int64_t width() const { return call.transposed ? terms[0].weights.columns : terms[0].weights.rows; }
  int64_t y_index(int64_t row, int64_t column) const { return row * call.y_stride + first_column + column; }

  // Zeros if there is none. `to` is filled up to a whole vector.
  void read_bias(Span columns, float* to) const {
    if (range.bias == nullptr) {
      std::fill_n(to, columns.count, 0.0F);
      return;
    }
    widen_elements(range.bias_type, bytes_later(range.bias, expert * range.bias_expert_bytes), columns.first,
                   columns.count, to);
  }
};

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
