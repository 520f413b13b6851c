#include "ops/dropout.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/random.hpp"
#include "core/units.hpp"
#include "kernels/api/dropout.hpp"
#include "kernels/dropout_mask.hpp"

namespace peftrun {
namespace {

constexpr int64_t kLow32 = 0xffffffff;

void run(const Dropout& dropout, const Tensor& x, const Tensor& y, bool accumulate) {
  ensure(x.is_contiguous() && y.is_contiguous() && x.size(0) == dropout.token_keys.numel(),
         "dropout has a key a row");
  kernels_for(x).run(kernels::Dropout{.type = kernel_type(x),
                                      .x = x.data_ptr(),
                                      .row_keys = static_cast<const uint64_t*>(dropout.token_keys.data_ptr()),
                                      .module_key = dropout.module_key,
                                      .probability = dropout.probability,
                                      .accumulate = accumulate,
                                      .rows = x.size(0),
                                      .width = x.size(1),
                                      .y = y.data_ptr()});
}

// kernels::scramble on 32-bit values held in int64. A signed multiplier has the same low bits and cannot
// overflow.
Tensor scramble(Tensor bits) {
  for (const auto& [shift, multiplier] :
       {std::pair{16, kernels::kDropoutMultiplier1}, {15, kernels::kDropoutMultiplier2}}) {
    bits = ((bits ^ bits.bitwise_right_shift(shift)) * static_cast<int32_t>(multiplier)) & kLow32;
  }
  return bits ^ bits.bitwise_right_shift(16);
}

// The kernel's 32 random bits, as int64 [tokens, end - first], for the columns from `first`.
Tensor column_draws(const Tensor& token_keys, uint64_t module_key, int64_t first, int64_t end) {
  const Tensor keys = (token_keys ^ static_cast<int64_t>(module_key)).unsqueeze(1);
  const Tensor columns = at::arange(first, end, keys.options());
  return scramble(scramble(columns ^ (keys & kLow32)) ^ (keys.bitwise_right_shift(32) & kLow32));
}

}  // namespace

Tensor Dropout::apply(const Tensor& x) const {
  if (!is_active()) return x;
  Tensor y = at::empty(x.sizes(), x.options());
  run(*this, x, y, /*accumulate=*/false);
  return y;
}

void Dropout::add_to(const Tensor& total, const Tensor& x) const {
  run(*this, x, total, /*accumulate=*/true);
}

Tensor Dropout::reference(const Tensor& x) const {
  if (!is_active()) return x;
  const Tensor draws = column_draws(token_keys, module_key, 0, x.size(1));
  const Tensor kept = draws >= int64_t{kernels::dropout_threshold(probability)};
  return (x.to(at::kFloat) * kept * (1 / (1 - probability))).to(x.scalar_type());
}

Tensor add_uniform_noise(const Tensor& x, const Tensor& token_keys, const Tensor& bounds) {
  constexpr uint64_t kNoiseKey = derive_key(0, "noise");
  constexpr int64_t kParts = 16;  // So that the hash's int64 temporaries take about as much memory as x.
  const int64_t width = x.size(1);
  const int64_t stride = ceil_div(width, kParts);
  const Tensor noise = at::empty(x.sizes(), x.options());
  for (int64_t first = 0; first < width; first += stride) {
    const int64_t end = std::min(first + stride, width);
    const Tensor draws = column_draws(token_keys, kNoiseKey, first, end).to(at::kFloat);
    noise.slice(1, first, end).copy_((draws * 0x1p-31 - 1) * bounds.unsqueeze(1));
  }
  return x + noise;
}

}  // namespace peftrun
