#include "quant/codec.hpp"

#include <ATen/ops/aminmax.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

constexpr int64_t kSlabElements = 2 * kMiB;
constexpr int64_t kSlabRowMultiple = 64;

int64_t dense_bytes(const WeightFormat& format) {
  return round_up(format.count() * static_cast<int64_t>(c10::elementSize(format.dense_dtype)),
                  kWeightAlignment);
}

kernels::PackedMatrix locate_dense(const WeightFormat& format, const uint8_t* bytes) {
  return {.stored_type = kernel_type(format.dense_dtype),
          .rows = format.rows,
          .columns = format.columns,
          .codes = bytes};
}

void copy_from_dense(const WeightFormat& format, const Tensor& bytes, const Tensor& matrix) {
  matrix.copy_(dense_view(format, bytes));
}

bool copy_to_dense(const WeightFormat& format, const RowReader& read_rows, const Tensor& bytes,
                   const Compute& /*compute*/) {
  const Tensor matrix = dense_view(format, bytes);
  for_each_slab(format, read_rows, [&](int64_t first, const Tensor& slab) {
    matrix.narrow(0, first, slab.size(0)).copy_(slab);
  });
  return is_finite(matrix);
}

}  // namespace

const Codec codecs::kDense{.name = "none",
                           .bytes = dense_bytes,
                           .locate = locate_dense,
                           .dequantize_reference = copy_from_dense,
                           .quantize = copy_to_dense};

std::string Codec::describe() const {
  if (this == &codecs::kDense) return "no quantization";
  if (!double_quant) return std::string(name);
  return std::string(name) + (*double_quant ? " with" : " without") + " double quantization";
}

Tensor dense_view(const WeightFormat& format, const Tensor& bytes) {
  ensure(format.is_dense(), "only a dense weight is viewed as a matrix");
  return bytes.view(format.dense_dtype).narrow(0, 0, format.count()).view({format.rows, format.columns});
}

void unpack_into(const Tensor& weights, std::span<const kernels::PackedMatrix> matrices) {
  kernels::Unpack call{kernel_type(weights)};
  auto* place = static_cast<std::byte*>(weights.data_ptr());
  for (const kernels::PackedMatrix& matrix : matrices) {
    call.pieces[call.count++] = {matrix, place, matrix.columns};
    place += matrix.rows * matrix.columns * weights.element_size();
    if (call.count < kernels::Unpack::kMostPieces && &matrix != &matrices.back()) continue;
    kernels_for(weights).run(call);
    call.count = 0;
  }
}

Tensor unpack_on_host(const kernels::PackedMatrix& matrix) {
  Tensor weights = at::empty({matrix.rows, matrix.columns}, at::kFloat);
  unpack_into(weights, {&matrix, 1});
  return weights;
}

bool is_finite(const Tensor& values) {
  const auto [lowest, highest] = values.aminmax();
  return std::isfinite(lowest.item<float>()) && std::isfinite(highest.item<float>());
}

void for_each_slab(const WeightFormat& format, const RowReader& read_rows,
                   const std::function<void(int64_t first, const Tensor& slab)>& use) {
  const int64_t slab_rows = round_up(ceil_div(kSlabElements, format.columns), kSlabRowMultiple);
  for (int64_t first = 0; first < format.rows; first += slab_rows) {
    use(first, read_rows(first, std::min(slab_rows, format.rows - first)).view({-1, format.columns}));
  }
}

}  // namespace peftrun
