#include "quant/packed_weight.hpp"

#include <ATen/ops/empty.h>
#include <c10/util/SmallVector.h>

#include "core/error.hpp"

namespace peftrun {

PackedWeight::PackedWeight(const WeightFormat& format, Tensor buffer, int64_t offset)
    : format_(format), buffer_(std::move(buffer)), offset_(offset) {
  ensure(buffer_.scalar_type() == at::kByte && offset + format.bytes() <= buffer_.numel(),
         "a packed weight has all its bytes");
}

Tensor PackedWeight::dense(const Compute& compute) const { return stack({this, 1}, compute); }

Tensor PackedWeight::stored() const { return dense_view(format_, bytes()); }

Tensor PackedWeight::stack(std::span<const PackedWeight> weights, const Compute& compute) {
  const WeightFormat& first = weights.front().format_;
  // Under plain autograd a matrix is saved for the backward pass, so it must not view a buffer that is
  // reused.
  const bool can_view =
      weights.size() == 1 && first.is_dense() && first.dense_dtype == compute.dtype && !compute.reference;
  if (can_view) return dense_view(first, weights.front().bytes());

  int64_t rows = 0;
  c10::SmallVector<kernels::PackedMatrix, 3> matrices;
  for (const PackedWeight& weight : weights) {
    ensure(weight.format_.columns == first.columns, "stacked weights are equally wide");
    rows += weight.format_.rows;
    matrices.push_back(weight.matrix());
  }
  Tensor stacked = at::empty({rows, first.columns}, compute.options());
  if (!compute.reference) {
    unpack_into(stacked, matrices);
    return stacked;
  }
  int64_t row = 0;
  for (const PackedWeight& weight : weights) {
    const WeightFormat& format = weight.format_;
    format.codec->dequantize_reference(format, weight.bytes(), stacked.narrow(0, row, format.rows));
    row += format.rows;
  }
  return stacked;
}

}  // namespace peftrun
