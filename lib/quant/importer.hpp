#pragma once

#include "core/json_fields.hpp"
#include "formats/lazy_tensor.hpp"
#include "quant/codec.hpp"

namespace peftrun {

// A matrix whose codes and scales are used as they are stored.
struct StoredQuantized {
  WeightFormat format;
  std::function<void(const Tensor& bytes)> read_into;  // Lays it out as `format` says, on any device.
  LazyTensor values;                                   // Dequantized, in float32.
};

// Maps the checkpoints that one tool quantizes to codecs. Each is a row of the table in stored_formats.cpp.
// Both functions throw InputError for what they cannot read.
struct Importer {
  std::string_view method;  // config.json's quant_method.
  const Codec* (*read_config)(const JsonFields& quantization_config) = nullptr;
  // If the weight `name` is quantized, takes it and the tensors that belong to it out of `stored`.
  std::optional<StoredQuantized> (*take)(StoredTensors& stored, const std::string& name) = nullptr;
};

}  // namespace peftrun
