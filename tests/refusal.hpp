#pragma once

#include <string>

#include "core/error.hpp"

namespace peftrun {

// The message of the InputError that `action` throws.
template <typename Action>
std::string refusal_of(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace peftrun
