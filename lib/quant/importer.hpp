#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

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

// Whether a config names the module at this path.
using ModuleFilter = std::function<bool(const std::string& path)>;

// How a config says that some projections are stored.
struct Scheme {
  const Codec* codec = &codecs::kDense;
  GroupLayout groups;    // A size may exceed the matrix's.
  ModuleFilter targets;  // Unset for all.
};

// Maps the tensors of one checkpoint to codecs. A function in importers/importers.hpp makes it from the
// checkpoint's quantization_config. All throw InputError for what they cannot read.
struct Importer {
  // If the weight `name` is quantized, takes it and the tensors that belong to it out of `stored`. The
  // tensors themselves say which weights are quantized, and how.
  std::function<std::optional<StoredQuantized>(StoredTensors& stored, const std::string& name)> take;
  // The same for fused experts of [experts, parts * out, in], as experts * parts matrices of [out, in], in
  // that order. Empty if they are not quantized.
  std::function<std::vector<StoredQuantized>(StoredTensors& stored, const std::string& name, int64_t parts)>
      take_fused = [](StoredTensors& /*stored*/, const std::string& /*name*/, int64_t /*parts*/) {
        return std::vector<StoredQuantized>();
      };

  // For the memory plan, which comes before the tensors. The first that targets a module holds.
  std::vector<Scheme> schemes;
  bool reaches_fused_experts = true;  // Those that transformers 5 holds as bare parameters.
  bool quantizes_activations = false;
  bool quantizes_kv_cache = false;
  bool adds_zero_biases = false;  // To layers that have none.
};

}  // namespace peftrun
