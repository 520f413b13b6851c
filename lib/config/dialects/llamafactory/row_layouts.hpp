#pragma once

#include "config/dialects/llamafactory/llamafactory.hpp"

namespace peftrun::config {

// The `format`, and the `columns` or `compose`, of a source whose rows are as the `formatting`, `ranking`,
// `columns` and `tags` of an entry in dataset_info.json say. `whole` is that entry.
OrderedJson factory_row_layout(Keys& entry, const Value& whole, Stage stage);

}  // namespace peftrun::config
