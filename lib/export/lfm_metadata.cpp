#include "export/lfm_metadata.hpp"

#include <algorithm>

#include "model/mixers/short_convolution.hpp"

namespace peftrun::gguf {

void describe_short_convolutions(Hyperparameters& model, const ModelSpec& spec) {
  std::vector<int32_t> kv_heads;  // With 0 for a convolution.
  int64_t taps = 0;
  for (const auto& block : spec.blocks) {
    const auto* const convolution = dynamic_cast<const ShortConvolution*>(block->mixer());
    if (convolution != nullptr) taps = convolution->config().taps;
    kv_heads.push_back(convolution != nullptr ? 0 : static_cast<int32_t>(model.attention.kv_heads));
  }
  model.require(taps > 1 && model.attention.heads > 0,
                "a model without attention, or without a convolution over several tokens");
  model.set("attention.head_count_kv", kv_heads);
  model.set_count("shortconv.l_cache", taps);
  const auto has_choice_bias = [](const Module& module) { return module.path.ends_with(".expert_bias"); };
  model.require(spec.experts == 0 || std::ranges::any_of(spec.blocks.back()->modules(), has_choice_bias),
                "use_expert_bias: false");
}

}  // namespace peftrun::gguf
