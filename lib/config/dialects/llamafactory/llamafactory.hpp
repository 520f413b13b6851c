#pragma once

#include "config/dialects/translation.hpp"

// LlamaFactory's training configs, as its version 0.9.5 reads them.
namespace peftrun::config {

enum class Stage { kPretraining, kSft, kDpo, kKto };

// Whether a file that names its model as TRL does is LlamaFactory's instead. `root` is its top map.
bool is_llamafactory(const Node& root);

// Also reads the dataset_info.json that the file refers to. Throws InputError.
void translate_llamafactory(const Node& root, Translation& out);

}  // namespace peftrun::config
