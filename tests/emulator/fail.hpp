#pragma once

#include <fmt/base.h>

namespace emulator {

constexpr int kFaultExitCode = 99;

[[noreturn]] void fail_with(fmt::string_view format, fmt::format_args arguments);

// Ends the process at once, so that the program cannot take a fault for an error that it may handle.
template <typename... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  fail_with(format.str, fmt::make_format_args(arguments...));
}

// The stand-ins for the calls that are not emulated come here.
extern "C" [[noreturn]] void fail_for_lack_of(const char* call);

}  // namespace emulator
