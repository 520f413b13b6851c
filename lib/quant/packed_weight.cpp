#include "quant/packed_weight.hpp"

#include <ATen/ops/aminmax.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/units.hpp"
#include "kernels/code_books.hpp"
#include "quant/four_bit.hpp"
#include "quant/int8.hpp"

namespace peftrun {
namespace {

constexpr int64_t kSlabElements = 2 * kMiB;

Tensor dense_view(const WeightFormat& format, const Tensor& bytes) {
  ensure(format.encoding == WeightEncoding::kDense, "only a dense weight is viewed as a matrix");
  return bytes.view(format.dense_dtype).narrow(0, 0, format.count()).view({format.rows, format.columns});
}

bool is_finite(const Tensor& values) {
  const auto [lowest, highest] = values.aminmax();
  return std::isfinite(lowest.item<float>()) && std::isfinite(highest.item<float>());
}

// A slab is a multiple of 64 rows, so it starts on a block of 4-bit codes whatever the width.
void for_each_slab(const WeightFormat& format, const RowReader& read_rows,
                   const std::function<void(int64_t first, const Tensor& slab)>& use) {
  const int64_t slab_rows = round_up(ceil_div(kSlabElements, format.columns), kernels::kCodeBlock);
  for (int64_t first = 0; first < format.rows; first += slab_rows) {
    use(first, read_rows(first, std::min(slab_rows, format.rows - first)).view({-1, format.columns}));
  }
}

}  // namespace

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
  const bool can_view = weights.size() == 1 && first.encoding == WeightEncoding::kDense &&
                        first.dense_dtype == compute.dtype && !compute.reference;
  if (can_view) return dense_view(first, weights.front().bytes_);

  int64_t rows = 0;
  for (const PackedWeight& weight : weights) rows += weight.format_.rows;
  Tensor stacked = at::empty({rows, first.columns}, compute.options());
  int64_t row = 0;
  for (const PackedWeight& weight : weights) {
    ensure(weight.format_.columns == first.columns, "stacked weights are equally wide");
    weight.unpack_into(stacked.narrow(0, row, weight.format_.rows), compute);
    row += weight.format_.rows;
  }
  return stacked;
}

void PackedWeight::unpack_into(const Tensor& matrix, const Compute& compute) const {
  if (format_.encoding == WeightEncoding::kDense) {
    matrix.copy_(dense_view(format_, bytes_));
  } else if (format_.encoding == WeightEncoding::kInt8) {
    dequantize_int8(Int8Views::of(format_, bytes_), matrix, compute);
  } else {
    dequantize_4bit(FourBitViews::of(format_, bytes_), matrix, compute);
  }
}

bool pack_weight(const WeightFormat& format, const RowReader& read_rows, const Tensor& bytes,
                 const Compute& compute) {
  if (format.encoding == WeightEncoding::kDense) {
    const Tensor matrix = dense_view(format, bytes);
    for_each_slab(format, read_rows, [&](int64_t first, const Tensor& slab) {
      matrix.narrow(0, first, slab.size(0)).copy_(slab);
    });
    return is_finite(matrix);
  }
  if (format.encoding == WeightEncoding::kInt8) {
    const Int8Views packed = Int8Views::of(format, bytes);
    for_each_slab(format, read_rows, [&](int64_t first, const Tensor& slab) {
      quantize_int8(slab.to(compute.device), packed.rows(first, slab.size(0)));
    });
    return is_finite(packed.scales);
  }

  const FourBitViews packed = FourBitViews::of(format, bytes);
  const bool nested = is_nested(format.encoding);
  const Tensor scales =
      nested ? at::empty({format.four_bit_sections().blocks}, compute.options(at::kFloat)) : packed.scales;
  for_each_slab(format, read_rows, [&](int64_t first, const Tensor& slab) {
    const at::ScalarType dtype = slab.scalar_type() == at::kDouble ? at::kFloat : slab.scalar_type();
    const int64_t start = first * format.columns;
    quantize_4bit(slab.flatten().to(compute.device, dtype),
                  packed.codes.narrow(0, start / 2, ceil_div(slab.numel(), 2)),
                  scales.narrow(0, start / kernels::kCodeBlock, ceil_div(slab.numel(), kernels::kCodeBlock)),
                  packed.book, compute);
  });
  if (nested) quantize_scales(scales, packed);
  return is_finite(scales);
}

}  // namespace peftrun
