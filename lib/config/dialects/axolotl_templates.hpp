#pragma once

#include "config/dialects/translation.hpp"

namespace peftrun::config {

// Reads `chat_template` and `chat_template_jinja`, at the top or in an entry of `datasets`. A run has one
// template, so it is an error if `out` has another.
void translate_axolotl_template(Keys& keys, Translation& out);

}  // namespace peftrun::config
