#pragma once

#include "engine/peft_model.hpp"
#include "model/weights/model_units.hpp"

// lm_head's input and slices, as a HeadConsumer gets them. A bias becomes one more column of each slice,
// which meets a 1 in the input, so that the logits are still one matmul.
namespace peftrun {

// One for the bias, and zeros that keep a GEMM's rows aligned.
constexpr int64_t kHeadBiasColumns = 8;

bool changes_slice(const PeftModel& model, const VocabularySlice& slice);

// With the adapter's changes and any bias. `frozen` is the slice's weight in `weights`, in the compute type.
Tensor head_slice(const PeftModel& model, const VocabularySlice& slice, const Tensor& frozen,
                  const WeightSource& weights);

// Adds the columns that meet the bias, if there is one,
Tensor with_bias_columns(const PeftModel& model, const Tensor& input);
// and takes them from the input's gradient.
Tensor without_bias_columns(const PeftModel& model, const Tensor& gradient);

}  // namespace peftrun
