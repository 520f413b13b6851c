#include "quant/codecs/int8.hpp"

#include <ATen/TensorOperators.h>

#include "core/units.hpp"

namespace peftrun {
namespace {

// The scales follow the codes.
int64_t int8_scales_offset(const WeightFormat& format) { return round_up(format.count(), kWeightAlignment); }

int64_t int8_bytes(const WeightFormat& format) {
  return int8_scales_offset(format) + round_up(4 * format.rows, kWeightAlignment);
}

// Through float16 and a reciprocal, whose roundings decide some of bitsandbytes' codes.
void quantize_int8(const Tensor& weights, const Int8Views& packed) {
  const Tensor rounded = weights.to(at::kHalf).to(at::kFloat);
  packed.scales.copy_(rounded.abs().amax(1));
  packed.codes.copy_(
      rounded.mul_((packed.scales.reciprocal() * 127).unsqueeze(1)).round_().nan_to_num_(0, 0, 0));
}

bool pack_int8(const WeightFormat& format, const RowReader& read_rows, const Tensor& bytes,
               const Compute& compute) {
  const Int8Views packed = Int8Views::of(format, bytes);
  for_each_slab(format, read_rows, [&](int64_t first, const Tensor& slab) {
    quantize_int8(slab.to(compute.device), packed.rows(first, slab.size(0)));
  });
  return is_finite(packed.scales);
}

kernels::PackedMatrix locate_int8(const WeightFormat& format, const uint8_t* bytes) {
  return {.encoding = kernels::Encoding::kInt8,
          .rows = format.rows,
          .columns = format.columns,
          .codes = bytes,
          .scales = bytes + int8_scales_offset(format)};
}

void dequantize_int8_reference(const WeightFormat& format, const Tensor& bytes, const Tensor& weights) {
  const Int8Views packed = Int8Views::of(format, bytes);
  weights.copy_(packed.codes * (packed.scales * (1.0F / 127)).unsqueeze(1));
}

}  // namespace

const Codec codecs::kInt8{.name = "int8",
                          .has_float16_range = true,
                          .bytes = int8_bytes,
                          .locate = locate_int8,
                          .dequantize_reference = dequantize_int8_reference,
                          .quantize = pack_int8};

Int8Views Int8Views::of(const WeightFormat& format, const Tensor& bytes) {
  return {bytes.narrow(0, 0, format.count()).view(at::kChar).view({format.rows, format.columns}),
          bytes.narrow(0, int8_scales_offset(format), 4 * format.rows).view(at::kFloat)};
}

Tensor Int8Views::dequantize() const {
  return unpack_on_host({.encoding = kernels::Encoding::kInt8,
                         .rows = codes.size(0),
                         .columns = codes.size(1),
                         .codes = codes.data_ptr(),
                         .scales = scales.data_ptr()});
}

}  // namespace peftrun
