#include "config/sections/model.hpp"

#include "config/sections/sections.hpp"

namespace peftrun::config {

std::vector<Setting> model_settings() {
  using S = ModelConfig;
  const auto named = [](Quantization quantization) { return std::pair(name_of(quantization), quantization); };
  const auto in = [](auto member, const auto& type) { return field(&Config::model, member, type); };
  return {
      {"model.path", kRequired, in(&S::path, path("a folder or a hub id")),
       "The base model. An adapter here means its base, with the adapter first in `base_adapters`."},
      {"model.revision", "main", in(&S::revision, text("a branch, a tag or a commit")),
       "The version of a hub model."},
      {"model.quantization", "nf4",
       in(&S::quantization, choice<Quantization>({named(Quantization::kNf4), named(Quantization::kFp4),
                                                  named(Quantization::kInt8), named(Quantization::kNone)})),
       "How the frozen base model's linear layers are stored: 4-bit (QLoRA), 8-bit or unquantized. A model "
       "that is already quantized keeps its "
       "own."},
      {"model.double_quant", "true", in(&S::double_quant, boolean()),
       "Double quantization: also quantizes the scales of nf4 and fp4."},
      {"model.dtype", "auto",
       in(&S::dtype, choice<Precision>({{"auto", Precision::kAuto},
                                        {"bfloat16", Precision::kBFloat16},
                                        {"float16", Precision::kFloat16},
                                        {"float32", Precision::kFloat32}})),
       "The compute dtype; `auto` is the device's fastest."},
      {"model.base_adapters", "[]",
       in(&S::base_adapters, list_of("a list of folders or hub ids", path("a folder or a hub id"))),
       "Earlier adapters, frozen, that the new one is trained on top of."},
  };
}

}  // namespace peftrun::config
