#pragma once

#include "config/dialects/translation.hpp"

namespace peftrun::config {

// Reads the `type` of an entry of axolotl's `datasets`, and the keys that go with it. Gives a source's
// `format` with its `columns` or `compose`.
OrderedJson axolotl_rows(Keys& entry, Trainer trainer);

}  // namespace peftrun::config
