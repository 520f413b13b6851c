#pragma once

#include "config/dialects/translation.hpp"

namespace peftrun::config {

// data.train and data.eval, from TRL's `dataset_name` or `datasets`, or the handbook's `dataset_mixture` or
// older `dataset_mixer`. The test split is read only if the run `evaluates`.
void translate_trl_data(Keys& keys, bool evaluates, Translation& out);

}  // namespace peftrun::config
