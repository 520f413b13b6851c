#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "device/compute.hpp"
#include "kernels/api/packed_matrix.hpp"

namespace peftrun {

// Every weight, and every section within one, starts at a multiple of this, so kernels get aligned accesses.
constexpr int64_t kWeightAlignment = 256;

struct WeightFormat;

// Gives `count` rows of a matrix, from row `first`, on the host.
using RowReader = std::function<Tensor(int64_t first, int64_t count)>;

// One way to hold a matrix in bytes. Each is a row of the table in stored_formats.cpp, and is known by its
// address.
struct Codec {
  std::string_view name;             // As model.quantization and peftrun.json spell it.
  std::optional<bool> double_quant;  // Unset where there is no such choice.
  bool has_float16_range = false;    // Larger values do not survive quantize().

  int64_t (*bytes)(const WeightFormat& format) = nullptr;
  // Where the kernels find the weights, of which `bytes` are on any device.
  kernels::PackedMatrix (*locate)(const WeightFormat& format, const uint8_t* bytes) = nullptr;
  // Unpack's unfused reference. Fills `matrix`, which is contiguous and of the compute type.
  void (*dequantize_reference)(const WeightFormat& format, const Tensor& bytes,
                               const Tensor& matrix) = nullptr;
  // Fills `bytes` on the compute device. False if the matrix holds NaN or infinity. Null for a codec that
  // only checkpoints bring.
  bool (*quantize)(const WeightFormat& format, const RowReader& read_rows, const Tensor& bytes,
                   const Compute& compute) = nullptr;

  // "nf4 with double quantization", "no quantization".
  std::string describe() const;
};

namespace codecs {
extern const Codec kDense;  // Plain floats.
}

// Which weights of a matrix share a scale and a zero point, for the codecs that leave it to the checkpoint.
struct GroupLayout {
  int64_t rows = 1;  // A group's size. Those at the matrix's edges may be smaller.
  int64_t columns = 1;
  at::ScalarType scale_dtype = at::kFloat;  // Bytes index a table of 256 floats.
  bool has_zero_points = false;             // Without them, integer codes are centred on their range.
  bool has_column_groups = false;           // Each column names its group, as under GPTQ's activation order.

  bool operator==(const GroupLayout&) const = default;
};

// How a matrix is laid out in bytes. A vector is a matrix of one column.
struct WeightFormat {
  const Codec* codec = &codecs::kDense;
  at::ScalarType dense_dtype = at::kFloat;
  int64_t rows = 0;
  int64_t columns = 0;
  GroupLayout groups;

  bool operator==(const WeightFormat&) const = default;
  bool is_dense() const { return codec == &codecs::kDense; }
  int64_t count() const { return rows * columns; }
  int64_t bytes() const { return codec->bytes(*this); }
};

// A dense weight's bytes as its matrix.
Tensor dense_view(const WeightFormat& format, const Tensor& bytes);

// Dequantizes the matrices, one below another, into the contiguous `weights`.
void unpack_into(const Tensor& weights, std::span<const kernels::PackedMatrix> matrices);
// In float32, for bytes on the host.
Tensor unpack_on_host(const kernels::PackedMatrix& matrix);

// For Codec::quantize, which so holds little of the original at a time. A slab is a multiple of 64 rows, so
// it starts on a block of codes whatever the width.
void for_each_slab(const WeightFormat& format, const RowReader& read_rows,
                   const std::function<void(int64_t first, const Tensor& slab)>& use);
bool is_finite(const Tensor& values);

}  // namespace peftrun
