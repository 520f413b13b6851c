#pragma once

#include "emulator/ptx/program.hpp"
#include "emulator/ptx/source.hpp"
#include "emulator/ptx/variables.hpp"

namespace emulator::ptx {

// `body` stands where read_signature left it. No mnemonic is looked at but those of branches and calls.
Program parse_kernel(const Signature& signature, Lexer body, Source& source, Variables& variables);

}  // namespace emulator::ptx
