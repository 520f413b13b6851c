#pragma once

#include "config/dialects/keys.hpp"

namespace peftrun::config {

// Reads the `type` of an entry of axolotl's `datasets`, and the keys that go with it. Gives a source's
// `format` with its `columns` or `compose`.
OrderedJson axolotl_sft_rows(Keys& entry);
OrderedJson axolotl_dpo_rows(Keys& entry);

}  // namespace peftrun::config
