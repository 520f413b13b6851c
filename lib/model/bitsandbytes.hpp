#pragma once

#include "core/json_fields.hpp"
#include "formats/lazy_tensor.hpp"
#include "quant/weight_format.hpp"

namespace peftrun {

// Checkpoints that bitsandbytes has already quantized.

// From config.json's quantization_config. Throws InputError for another scheme.
std::optional<WeightEncoding> read_quantization(const JsonFields& config);

// A matrix whose codes and scales are used as they are stored.
struct StoredQuantized {
  WeightFormat format;
  std::function<void(const Tensor& bytes)> read_into;  // Lays it out as `format` says, on any device.
  LazyTensor values;                                   // Dequantized, in float32.
};

// If the weight `name` is quantized, takes it and the tensors that belong to it out of `stored`. Throws
// InputError if they do not fit together.
std::optional<StoredQuantized> take_quantized(StoredTensors& stored, const std::string& name);

}  // namespace peftrun
