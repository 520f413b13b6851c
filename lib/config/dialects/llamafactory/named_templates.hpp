#pragma once

#include "config/dialects/llamafactory/llamafactory.hpp"

namespace peftrun::config {

// `template` and the keys that vary it, as the chat template and the EOS token that give LlamaFactory's
// tokens and labels.
void translate_factory_template(Keys& keys, Stage stage, Translation& out);

}  // namespace peftrun::config
