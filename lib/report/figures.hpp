#pragma once

#include <fmt/format.h>

#include <string>

#include "objective/scores.hpp"

namespace peftrun {

inline std::string format_value(const Figure& figure) {
  return fmt::format("{:.{}f}", figure.value, figure.decimals);
}

// "perplexity 3.20"
inline std::string format_figure(const Figure& figure) {
  return fmt::format("{} {}", figure.name, format_value(figure));
}

}  // namespace peftrun
