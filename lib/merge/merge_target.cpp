#include "merge/merge_target.hpp"

#include "adapter/peft/trained_base.hpp"
#include "core/console/log.hpp"
#include "model/model_spec.hpp"

namespace peftrun {

// Dequantized weights sit exactly on the quantizer's levels, so quantizing them again rounds a small update
// away. The original ones lie anywhere between levels, so there it tips its fair share of them over.
MergeTarget MergeTarget::choose(Onto onto, const std::optional<TrainedBase>& trained, const ModelSpec& base) {
  if (base.quantized) {
    if (onto == Onto::kOriginal)
      throw InputError(
          "--onto original: the base is already quantized; give the model that it was made from with --base");
    log::info("merging onto the dequantized base, which is stored as {}", base.quantized->describe());
    if (onto == Onto::kAuto) {
      log::warn(
          "the base has no original weights, so quantizing this merge again would undo most of the update; "
          "for that, merge with --base set to the model that the base was made from");
    }
    return {};
  }
  const Codec* recorded = trained ? trained->codec : &codecs::kDense;
  if (recorded->quantize == nullptr) {
    if (onto == Onto::kQuantized) {
      throw InputError(
          "--onto quantized: the adapter was trained on a checkpoint in {}, which peftrun cannot make from "
          "the "
          "original weights; give that checkpoint with --base",
          recorded->describe());
    }
    log::info(
        "merging onto the original weights; the adapter was trained on {}, whose row norms a DoRA adapter "
        "loses here",
        recorded->describe());
    return {};
  }
  if (onto != Onto::kQuantized) {
    log::info("merging onto the original weights");
    return {.dora_norms = onto == Onto::kAuto ? recorded : &codecs::kDense};
  }
  const Codec* chosen = recorded == &codecs::kDense ? default_codec() : recorded;
  log::info(
      "merging onto the dequantized base ({}); quantizing the result again would undo most of the update",
      chosen->describe());
  if (trained && chosen != recorded)
    log::warn("the adapter was trained with {}, so the result differs from the trained model",
              recorded->describe());
  return {.weights = chosen, .dora_norms = chosen};
}

}  // namespace peftrun
