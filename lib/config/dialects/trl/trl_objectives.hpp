#pragma once

#include "config/dialects/translation.hpp"

// The keys and defaults in which TRL's trainers, other than SFT's, differ. Call them once out.batch is set.
namespace peftrun::config {

// The handbook's earlier recipes ran a TRL that `smooths_sigmoid`.
void translate_trl_dpo(Keys& keys, bool smooths_sigmoid, Translation& out);
void translate_trl_kto(Keys& keys, Translation& out);
void translate_trl_orpo(Keys& keys, Translation& out);
void translate_trl_cpo(Keys& keys, Translation& out);
void translate_trl_distillation(Keys& keys, Translation& out);
void translate_trl_gkd(Keys& keys, Translation& out);
void translate_trl_grpo(Keys& keys, Translation& out);

}  // namespace peftrun::config
