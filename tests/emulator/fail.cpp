#include "emulator/fail.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>

namespace emulator {

void fail_with(fmt::string_view format, fmt::format_args arguments) {
  fmt::print(stderr, "emulator: {}\n", fmt::vformat(format, arguments));
  std::fflush(nullptr);
  std::_Exit(kFaultExitCode);
}

void fail_for_lack_of(const char* call) { fail("{} is not emulated; add it to tests/emulator/api", call); }

}  // namespace emulator
