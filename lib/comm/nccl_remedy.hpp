#pragma once

#include <string_view>

namespace peftrun {

// What to do about a failure of NCCL, given the last warning that it logged.
std::string_view nccl_remedy(std::string_view warning);

}  // namespace peftrun
