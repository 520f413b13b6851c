#include "config/sections/adapter.hpp"

#include "config/sections/sections.hpp"

namespace peftrun::config {

std::vector<Setting> adapter_settings() {
  using S = AdapterConfig;
  const auto in = [](auto member, const auto& type) { return field(&Config::adapter, member, type); };
  return {
      {"adapter.type", "lora",
       in(&S::type,
          choice<AdapterType>(
              {{"lora", AdapterType::kLora}, {"dora", AdapterType::kDora}, {"ssf", AdapterType::kSsf}})),
       "DoRA also trains a magnitude for each output; SSF only a scale and a shift."},
      {"adapter.rank", "16", in(&S::rank, integer(1, 65536)), "The LoRA rank, `r`, of the update BA."},
      {"adapter.alpha", "32", in(&S::alpha, positive()), "LoRA alpha: the update is scaled by alpha / rank."},
      {"adapter.dropout", "0.0", in(&S::dropout, below_one()),
       "LoRA dropout: the probability of dropping each of the adapter's inputs."},
      {"adapter.rslora", "false", in(&S::rslora, boolean()),
       "Rank-stabilized LoRA: scales by alpha / sqrt(rank) instead."},
      {"adapter.init", "default",
       in(&S::init, choice<AdapterInit>({{"default", AdapterInit::kDefault},
                                         {"pissa", AdapterInit::kPissa},
                                         {"eva", AdapterInit::kEva}})),
       "The initialization of A and B: random and zero, the weights' top singular vectors (PiSSA), or the "
       "inputs' principal components and zero (EVA)."},
      {"adapter.eva_rho", "2.0", in(&S::eva_rho, between(1, 16)),
       "EVA may give a layer up to this many times `rank`, at the cost of others; 1 gives each `rank`."},
      {"adapter.targets", "all-linear", in(&S::targets, targets()),
       "The target modules, which get an adapter. A regex must match a module's whole path, as in PEFT."},
      {"adapter.target_parameters", "[]",
       in(&S::target_parameters, list_of("a list of name endings", text("a parameter's name"))),
       "Fused expert weights to adapt beside `targets`, as PEFT's `target_parameters`."},
      {"adapter.modules_to_save", "[]",
       in(&S::modules_to_save, list_of("a list of name endings", text("a module's name"))),
       "Modules that are trained in full, such as `embed_tokens` and `lm_head`."},
      {"adapter.init_from", "", in(&S::init_from, or_unset(path("a folder or a hub id"))),
       "An adapter to train further. It gives the type, LoRA rank, alpha, rslora, target modules and modules "
       "to save."},
  };
}

}  // namespace peftrun::config
