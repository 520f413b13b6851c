#pragma once

#include "config/dialects/llamafactory/llamafactory.hpp"

namespace peftrun::config {

// Under `stage: dpo`, pref_loss may ask for ORPO or SimPO.
Trainer factory_trainer(Keys& keys, Stage stage);

// The keys of the preference losses. Those that `trainer` does not read are listed as unused.
void translate_factory_preferences(Keys& keys, Trainer trainer, Translation& out);

// Those that it reads, and that translate_factory_preferences() leaves.
constexpr Lacking kFactoryPreferenceLacking{
    "pref_ftx pref_bco_weight dpo_label_smoothing ref_model ref_model_adapters ref_model_quantization_bit"};
constexpr Lacking kFactoryLengthWeight{"ld_alpha=1",
                                       "LlamaFactory weighs the tokens of the policy alone with it, so "
                                       "remove it; under DPO, pass dpo.ld_alpha to "
                                       "weigh the reference model's too, as TRL does"};

}  // namespace peftrun::config
