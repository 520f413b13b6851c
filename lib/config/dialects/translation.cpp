#include "config/dialects/translation.hpp"

#include "core/console/log.hpp"
#include "core/strings.hpp"

namespace peftrun::config {
namespace {

std::string place_of(const Value& value) { return fmt::format("{} ({})", value.node().place, value.key()); }

}  // namespace

void Translation::copy(const std::string& key, const Entry& entry) {
  if (!entry) return;
  settings[key] = entry->node();
  settings[key].place = place_of(*entry);
}

void Translation::set(const std::string& key, const OrderedJson& value, const Value& cause) {
  // One source stands alone, so that an override such as data.train.path reaches into it.
  const bool is_one_source = value.is_array() && value.size() == 1 && value.front().is_object();
  settings[key] = parse_yaml_value((is_one_source ? value.front() : value).dump(), place_of(cause), key);
}

void Translation::set_default(const std::string& key, const OrderedJson& value) {
  defaults[key] = parse_yaml_value(value.dump(), "the default", key);
}

void Translation::announce(const std::string& file) const {
  log::info("{}: read as {}", file, title);
  if (!unused.empty()) log::info("{}: not used: {}", file, join(unused));
  for (const std::string& notice : notices) log::info("{}: {}", file, notice);
}

}  // namespace peftrun::config
