#pragma once

#include <vector>

#include "emulator/ptx/lexer.hpp"
#include "emulator/ptx/type.hpp"

namespace emulator::ptx {

// A variable or a parameter: `.shared .align 16 .b8 tile[4096]`.
struct Declaration {
  std::string_view space;
  std::string_view name;
  Type element;
  uint32_t bytes = 0;  // 0 for `name[]`
  uint32_t alignment = 0;

  // Its offset if it comes after `end` bytes of others. Moves `end` past it.
  uint32_t place_after(uint32_t& end) const;
};

// The header of a kernel or a device function.
struct Signature {
  std::vector<Declaration> parameters;  // The results come first.
  uint32_t max_threads = 1024;
};

// From the state space to the last bracket.
Declaration read_declaration(Lexer& lexer);

// From after `.entry` or `.func` to the body's opening brace, which is consumed.
Signature read_signature(Lexer& lexer);

}  // namespace emulator::ptx
