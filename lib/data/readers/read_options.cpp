#include "data/readers/read_options.hpp"

#include <nlohmann/json.hpp>

namespace peftrun {

// NOLINTNEXTLINE(modernize-*,readability-*): the library's macro.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ReadOptions, encoding, columns, sample_by, keep_linebreaks,
                                                field, delimiter, skips_space, quote, skipped_lines, header,
                                                has_header, column_names)

std::string ReadOptions::serialize() const {
  nlohmann::json changed = *this;
  const nlohmann::json defaults = ReadOptions();
  for (const auto& [name, value] : defaults.items()) {
    if (changed.at(name) == value) changed.erase(name);
  }
  return changed.empty() ? "" : changed.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

ReadOptions ReadOptions::parse(std::string_view text) {
  return text.empty() ? ReadOptions() : nlohmann::json::parse(text).get<ReadOptions>();
}

}  // namespace peftrun
