#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"

namespace peftrun::kernels {

// One row's sums over the slices so far. They start as zeros. For a token, s and t are the student's and the
// teacher's logit less their maximum, over the temperature. Its gaps are s - t and t - s, or under a mixture
// s - m and t - m, where m = log((1 - beta) e^s + beta e^t).
struct DivergenceSums {
  float student_max;
  float teacher_max;
  float student_total;  // Of e^s,
  float teacher_total;  // e^t,
  float student_logs;   // e^s s,
  float student_gaps;   // e^s times the student's gap,
  float teacher_gaps;   // and e^t times the teacher's.
  // What the last slice's maxima did to the earlier tokens: the factors on e^s and e^t, and the term that was
  // added to s - t.
  float student_rescale;
  float teacher_rescale;
  float gap_shift;
};

constexpr bool is_mixture(float beta) { return beta > 0 && beta < 1; }

// `slice` has the new maxima, its own sums and the two factors, which are the exponentials of the drops.
constexpr DivergenceSums join_sums(const DivergenceSums& earlier, DivergenceSums slice, float student_drop,
                                   float teacher_drop) {
  slice.gap_shift = student_drop - teacher_drop;
  slice.student_total += slice.student_rescale * earlier.student_total;
  slice.teacher_total += slice.teacher_rescale * earlier.teacher_total;
  slice.student_logs += slice.student_rescale * (earlier.student_logs + student_drop * earlier.student_total);
  slice.student_gaps +=
      slice.student_rescale * (earlier.student_gaps + slice.gap_shift * earlier.student_total);
  slice.teacher_gaps +=
      slice.teacher_rescale * (earlier.teacher_gaps - slice.gap_shift * earlier.teacher_total);
  return slice;
}

// Folds one slice of the vocabulary into the divergence of a student's softmax from a teacher's.
//   The maxima grow to the slice's, or become them where student_total is 0. Under a mixture they stay, and
//   must be the logarithms of the whole rows' normalizers, times the temperature.
//   The student's logits are replaced by e^s, and the teacher's by e^t if beta is 0, and otherwise by e^s
//   times the student's gap. The sums are of those before rounding.
// Gaps that are taken from the maxima keep the gradient accurate where both models are nearly certain.
// A NaN logit makes its model's total NaN.
// With a cap c above 0, a logit x stands for c tanh(x / c). Both replacements are multiplied by the
// derivative of the student's cap.
struct DivergenceSlice {
  Type type;
  void* student;  // [rows, width], width > 0
  void* teacher;  // [rows, width]
  int64_t rows;
  int64_t width;
  float beta;  // In [0, 1].
  float inverse_temperature;
  float student_cap;
  float teacher_cap;
  DivergenceSums* sums;  // [rows]
};

}  // namespace peftrun::kernels
