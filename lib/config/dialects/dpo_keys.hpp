#pragma once

#include "config/dialects/translation.hpp"

// The keys of TRL's DPO trainer, which axolotl runs too.
namespace peftrun::config {

// `prefix` stands before loss_type, loss_weights and ld_alpha. Returns the names of the losses.
std::vector<std::string> translate_dpo_losses(Keys& keys, const std::string& prefix, Translation& out);

// The trainer takes the key `name` with any loss, but smooths only some with it.
void translate_dpo_smoothing(Keys& keys, std::string_view name, const std::vector<std::string>& losses,
                             Translation& out);

}  // namespace peftrun::config
