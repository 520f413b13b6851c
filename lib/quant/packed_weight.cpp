#include "quant/packed_weight.hpp"

#include <ATen/ops/empty.h>

#include "core/error.hpp"

namespace peftrun {

PackedWeight::PackedWeight(const WeightFormat& format, Tensor bytes)
    : format_(format), bytes_(std::move(bytes)) {
  ensure(bytes_.scalar_type() == at::kByte && bytes_.numel() == format.bytes(),
         "a packed weight has all its bytes");
}

Tensor PackedWeight::dense(const Compute& compute) const { return stack({this, 1}, compute); }

Tensor PackedWeight::stored() const { return dense_view(format_, bytes_); }

Tensor PackedWeight::stack(std::span<const PackedWeight> weights, const Compute& compute) {
  const WeightFormat& first = weights.front().format_;
  // Under plain autograd a matrix is saved for the backward pass, so it must not view a buffer that is
  // reused.
  const bool can_view =
      weights.size() == 1 && first.is_dense() && first.dense_dtype == compute.dtype && !compute.reference;
  if (can_view) return dense_view(first, weights.front().bytes_);

  int64_t rows = 0;
  for (const PackedWeight& weight : weights) rows += weight.format_.rows;
  Tensor stacked = at::empty({rows, first.columns}, compute.options());
  int64_t row = 0;
  for (const PackedWeight& weight : weights) {
    ensure(weight.format_.columns == first.columns, "stacked weights are equally wide");
    weight.format_.codec->dequantize(weight.format_, weight.bytes_,
                                     stacked.narrow(0, row, weight.format_.rows), compute);
    row += weight.format_.rows;
  }
  return stacked;
}

}  // namespace peftrun
