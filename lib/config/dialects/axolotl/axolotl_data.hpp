#pragma once

#include "config/dialects/translation.hpp"

namespace peftrun::config {

// The data and tokenizer sections. Returns whether there is evaluation data.
bool translate_axolotl_data(Keys& keys, Trainer objective, Translation& out);

}  // namespace peftrun::config
