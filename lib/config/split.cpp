#include "config/split.hpp"

#include <algorithm>
#include <cmath>

#include "config/yaml/value.hpp"

namespace peftrun {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool parse_bound(std::string_view text, std::optional<SliceBound>& bound) {
  if (text.empty()) return true;
  if (const std::optional<double> percent = config::parse_amount(text, "%")) {
    if (std::abs(*percent) <= 100) bound = {*percent, true};
  } else if (const std::optional<int64_t> row = config::parse_integer(text)) {
    bound = {static_cast<double>(*row), false};
  }
  return bound.has_value();
}

std::optional<SplitPart> parse_part(std::string_view text) {
  const size_t bracket = text.find('[');
  SplitPart part{.name = std::string(text.substr(0, bracket))};
  if (text.empty() || part.name.find_first_of("]:%/*(),") != kNowhere) return std::nullopt;
  if (bracket == kNowhere) return part;
  const std::string_view slice = text.substr(bracket + 1, text.size() - bracket - 2);
  const size_t colon = slice.find(':');
  if (text.ends_with(']') && colon != kNowhere && parse_bound(slice.substr(0, colon), part.from) &&
      parse_bound(slice.substr(colon + 1), part.to)) {
    return part;
  }
  return std::nullopt;
}

}  // namespace

int64_t SliceBound::position(int64_t rows) const {
  const auto all = static_cast<double>(rows);
  const double offset = is_percent ? std::nearbyint(amount * all / 100) : amount;
  return static_cast<int64_t>(std::clamp(amount < 0 ? all + offset : offset, 0.0, all));
}

std::optional<std::vector<SplitPart>> parse_split(std::string_view text) {
  if (text.empty()) return std::vector<SplitPart>(1);
  std::string compact(text);
  std::erase(compact, ' ');
  std::vector<SplitPart> parts;
  for (size_t start = 0; start <= compact.size();) {
    const size_t end = std::min(compact.find('+', start), compact.size());
    const std::optional<SplitPart> part = parse_part(std::string_view(compact).substr(start, end - start));
    if (!part) return std::nullopt;
    parts.push_back(*part);
    start = end + 1;
  }
  return parts;
}

}  // namespace peftrun
