#pragma once

#include "adapter/peft/stored_adapter.hpp"

namespace peftrun {

// Completes the spec from the config, and reports where the tensors disagree with each other or with the
// config.
void settle_and_check(StoredAdapter& adapter);

// "has shape [0], but should have ...", with the likely cause and the remedy.
std::string describe_misshapen(at::IntArrayRef shape, const std::string& expected);

}  // namespace peftrun
