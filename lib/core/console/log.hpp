#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

// Logs go to stderr. Only the speaking process prints information and warnings, so a line that every rank
// logs appears once.
namespace peftrun::log {

enum class Level { kInfo, kWarning, kError };

void set_speaking(bool speaking);
void write(Level level, std::string_view message);

// While it lives, a message is logged only the first time. There is one at a time.
class WithoutRepeats {
 public:
  WithoutRepeats();
  WithoutRepeats(const WithoutRepeats&) = delete;
  WithoutRepeats& operator=(const WithoutRepeats&) = delete;
  ~WithoutRepeats();
};

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

inline void error(std::string_view message) { write(Level::kError, message); }

}  // namespace peftrun::log
