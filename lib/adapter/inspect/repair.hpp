#pragma once

#include <span>
#include <string>

#include "adapter/peft/stored_adapter.hpp"

namespace peftrun {

// Writes a copy with PEFT's names, and a config that follows the tensors and keeps each module's scale.
// `settings` are alpha=N, rslora=BOOL or base=MODEL. Throws InputError, and writes nothing, if a value is
// lost or the folder is not empty. `model` may be null.
void repair_adapter(const StoredAdapter& adapter, const fs::path& folder,
                    std::span<const std::string> settings, const ModelSpec* model);

}  // namespace peftrun
