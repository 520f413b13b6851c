#pragma once

#include <optional>
#include <string>

// In a terminal the log ends in a line that is redrawn in place. Messages appear above it.
namespace peftrun::log {

// The width that it may take; nothing if stderr is no terminal, or this process does not speak.
std::optional<int> live_line_columns();

// Returns the text that it replaces. Empty text removes the line.
std::string exchange_live_line(std::string text);

}  // namespace peftrun::log
