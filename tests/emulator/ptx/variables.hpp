#pragma once

#include <unordered_map>
#include <vector>

#include "emulator/ptx/declaration.hpp"
#include "emulator/ptx/module.hpp"

namespace emulator::ptx {

// A module's `.global` and `.const` variables. Each is created when a kernel first names it.
class Variables {
 public:
  // `initializer` stands just after the declaration.
  uint64_t address_of(const Declaration& declaration, Lexer initializer);
  // The variable in whose slot `address` lies, or an empty extent.
  Extent find(uint64_t address);

 private:
  std::unordered_map<std::string_view, uint64_t> addresses_;
  std::vector<std::vector<std::byte>> slots_;
};

}  // namespace emulator::ptx
