#pragma once

#include "quant/importer.hpp"

// The codecs and the importers. Nothing outside quant/ knows one by name.
namespace peftrun {

// `double_quant` counts only where a codec has that choice. Null for an unknown name.
const Codec* find_codec(std::string_view name, bool double_quant);

// QLoRA's, for when nothing says how to quantize.
const Codec* default_codec();

// How a checkpoint that is already quantized was stored.
struct StoredFormat {
  const Importer* importer;
  const Codec* codec;
};

// From config.json's quantization_config, if it has one. Throws InputError for a method with no importer.
std::optional<StoredFormat> read_stored_format(const JsonFields& config);

}  // namespace peftrun
