#include "data/readers/raw_row.hpp"

#include <fmt/format.h>

namespace peftrun {

std::string describe_place(const std::string& file, int64_t line, int64_t item) {
  std::string place = file;
  if (line > 0) place += fmt::format(":{}", line);
  if (item > 0) place += fmt::format(": row {}", item);
  return place;
}

}  // namespace peftrun
