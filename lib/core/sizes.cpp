#include "core/sizes.hpp"

#include <cctype>
#include <charconv>
#include <map>
#include <memory>
#include <string>

#include "core/error.hpp"

namespace peftrun {

int64_t parse_size(std::string_view text, std::string_view what) {
  constexpr double kLargest = 1e18;
  const std::map<std::string, double> units{{"b", 1},        {"kb", 1e3},     {"mb", 1e6},
                                            {"gb", 1e9},     {"tb", 1e12},    {"kib", 0x1p10},
                                            {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  double amount = 0;
  const char* const end = std::to_address(text.end());
  std::string unit(std::from_chars(std::to_address(text.begin()), end, amount).ptr, end);
  std::erase(unit, ' ');
  for (char& letter : unit) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (unit == "k" || unit == "m" || unit == "g" || unit == "t")
    unit += "ib";  // As Slurm and Docker read them.
  const double bytes = units.contains(unit) ? amount * units.at(unit) : 0;
  if (bytes >= 1 && bytes <= kLargest) return static_cast<int64_t>(bytes);
  throw InputError("{}: '{}' is not a size; give a number above 0 with a unit, such as 24GiB or 80GB", what,
                   text);
}

}  // namespace peftrun
