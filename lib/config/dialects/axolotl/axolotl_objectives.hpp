#pragma once

#include "config/dialects/translation.hpp"

// axolotl's `rl`, and the keys that go with each of its values.
namespace peftrun::config {

// Throws InputError for a method that peftrun lacks.
Trainer axolotl_trainer(Keys& keys);

// Call it once out.batch is set.
void translate_axolotl_objective(Keys& keys, Trainer trainer, Translation& out);

}  // namespace peftrun::config
