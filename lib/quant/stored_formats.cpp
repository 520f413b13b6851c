#include "quant/stored_formats.hpp"

#include <algorithm>
#include <array>

#include "core/strings.hpp"
#include "quant/codecs/four_bit.hpp"
#include "quant/codecs/int8.hpp"
#include "quant/importers/bitsandbytes.hpp"

namespace peftrun {
namespace {

constexpr std::array kCodecs{&codecs::kDense, &codecs::kNf4,       &codecs::kNf4Nested,
                             &codecs::kFp4,   &codecs::kFp4Nested, &codecs::kInt8};
constexpr std::array kImporters{&importers::kBitsAndBytes};

}  // namespace

const Codec* find_codec(std::string_view name, bool double_quant) {
  const auto* found = std::ranges::find_if(kCodecs, [&](const Codec* codec) {
    return codec->name == name && codec->double_quant.value_or(double_quant) == double_quant;
  });
  return found == kCodecs.end() ? nullptr : *found;
}

const Codec* default_codec() { return &codecs::kNf4Nested; }

std::optional<StoredFormat> read_stored_format(const JsonFields& config) {
  if (!config.is_active("quantization_config")) return std::nullopt;
  const JsonFields settings = *config.object("quantization_config");
  // The key is younger than the first checkpoints of bitsandbytes.
  const std::string method =
      settings.text("quant_method").value_or(std::string(importers::kBitsAndBytes.method));
  std::vector<std::string> known;
  for (const Importer* importer : kImporters) {
    if (importer->method == method) return StoredFormat{importer, importer->read_config(settings)};
    known.emplace_back(importer->method);
  }
  throw settings.error(
      "quant_method",
      fmt::format("is '{}', which is not supported; use the original model, or one that {} quantized", method,
                  join(known, " or ")));
}

}  // namespace peftrun
