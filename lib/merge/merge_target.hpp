#pragma once

#include <optional>

#include "quant/codec.hpp"

namespace peftrun {

struct ModelSpec;
struct TrainedBase;

enum class Onto {
  kAuto,       // The original weights, with the row scales that DoRA had on the base as it was trained.
  kOriginal,   // The original weights, as PEFT merges into them.
  kQuantized,  // Quantized and dequantized again.
};

// The quantizations that the base's linear weights pass through in a merge.
struct MergeTarget {
  const Codec* weights = &codecs::kDense;     // Before the update is added to them.
  const Codec* dora_norms = &codecs::kDense;  // Before DoRA's norms are taken.

  // Says what it chose. Throws InputError if `onto` asks for weights that the base does not have.
  static MergeTarget choose(Onto onto, const std::optional<TrainedBase>& trained, const ModelSpec& base);
};

}  // namespace peftrun
