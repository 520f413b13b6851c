#pragma once

#include "config/dialects/llamafactory/llamafactory.hpp"

namespace peftrun::config {

// `dataset` and `eval_dataset`, as the dataset_info.json in `dataset_dir` describes them, with `max_samples`.
void translate_factory_datasets(Keys& keys, Stage stage, Translation& out);

}  // namespace peftrun::config
