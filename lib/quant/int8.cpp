#include "quant/int8.hpp"

#include <ATen/TensorOperators.h>

#include "kernels/api/quantized.hpp"

namespace peftrun {

Int8Views Int8Views::of(const WeightFormat& format, const Tensor& bytes) {
  return {bytes.narrow(0, 0, format.count()).view(at::kChar).view({format.rows, format.columns}),
          bytes.narrow(0, format.int8_scales_offset(), 4 * format.rows).view(at::kFloat)};
}

// Through float16 and a reciprocal, whose roundings decide some of bitsandbytes' codes.
void quantize_int8(const Tensor& weights, const Int8Views& packed) {
  const Tensor rounded = weights.to(at::kHalf).to(at::kFloat);
  packed.scales.copy_(rounded.abs().amax(1));
  packed.codes.copy_(
      rounded.mul_((packed.scales.reciprocal() * 127).unsqueeze(1)).round_().nan_to_num_(0, 0, 0));
}

void dequantize_int8(const Int8Views& packed, const Tensor& weights, const Compute& compute) {
  if (compute.reference) {
    weights.copy_(packed.codes * (packed.scales * (1.0F / 127)).unsqueeze(1));
    return;
  }
  kernels_for(weights).run(kernels::DequantizeInt8{.type = kernel_type(weights),
                                                   .codes = packed.codes.data_ptr<int8_t>(),
                                                   .scales = packed.scales.data_ptr<float>(),
                                                   .rows = weights.size(0),
                                                   .width = weights.size(1),
                                                   .weights = weights.data_ptr()});
}

}  // namespace peftrun
