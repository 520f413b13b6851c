#pragma once

#include <string>
#include <vector>

#include "core/console/log.hpp"
#include "core/error.hpp"

namespace peftrun {

// Gives `probe` the command line's words, and returns the exit code.
inline int run_probe(void (*probe)(const std::vector<std::string>&), int argc, char** argv) {
  try {
    probe({argv + 1, argv + argc});
    return 0;
  } catch (const Error& error) {
    log::error(error.what());
    return static_cast<int>(error.code());
  } catch (const std::exception& error) {
    log::error(error.what());
    return 3;  // Tests tell an exception that escaped the library from a failure that it reported.
  }
}

}  // namespace peftrun
