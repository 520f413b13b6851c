#pragma once

#include <map>
#include <memory>
#include <span>

#include "quant/importer.hpp"

// The codecs and the importers. Nothing outside quant/ knows one by name.
namespace peftrun {

// `double_quant` counts only where a codec has that choice. Null for an unknown name.
const Codec* find_codec(std::string_view name, bool double_quant);

// QLoRA's, for when nothing says how to quantize.
const Codec* default_codec();

// How a checkpoint that is already quantized was stored.
struct StoredFormat {
  std::string_view method;  // config.json's quant_method.
  std::shared_ptr<const Importer> importer;
  const Codec* codec;  // Of several, the config's first.

  // "int4 (gptq)", "nvfp4 and fp8 (modelopt)".
  std::string describe() const;
  // What else the config quantizes, which peftrun does not: "activations and the KV cache", or empty.
  std::string unapplied() const;

  // What the config says of a projection, given the spellings of its path. Nothing if it is not quantized.
  std::optional<WeightFormat> outline(std::span<const std::string> paths, int64_t rows,
                                      int64_t columns) const;

  // For what is left when the decoder has its tensors. Drops those that only the quantizer's own runtime
  // reads, and takes the quantized weights whose names are kept. Fused experts among them have only `values`.
  std::map<std::string, StoredQuantized> take_rest(StoredTensors& stored, const ModuleFilter& is_kept) const;
};

// From the quantization_config in `config`, or else from ModelOpt's own file in `folder`, if there is either.
// Throws InputError for a method with no importer, or a variant that it cannot read.
std::optional<StoredFormat> read_stored_format(const JsonFields& config, const fs::path& folder);

}  // namespace peftrun
