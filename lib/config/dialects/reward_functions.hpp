#pragma once

#include "config/dialects/translation.hpp"

// GRPO's rewards, which other tools name as Python functions or models.
namespace peftrun::config {

// `reward_funcs` and `reward_weights`. A reward `model` comes before the functions.
void translate_reward_functions(Keys& keys, const Entry& model, Translation& out);

// Call it once the overrides are in the settings. Gives the file's weights to the scorers that have none, or
// reports that the scorers are missing.
void settle_rewards(Translation& translation, Errors& errors);

}  // namespace peftrun::config
