#include "config/dialects/translation.hpp"

#include <array>

#include "config/objectives.hpp"
#include "core/console/log.hpp"
#include "core/strings.hpp"

namespace peftrun::config {
namespace {

constexpr std::array<std::string_view, 7> kTrainerNames{"sft",   "dpo",     "kto", "orpo",
                                                        "simpo", "distill", "grpo"};

std::string place_of(const Value& value) { return fmt::format("{} ({})", value.node().place, value.key()); }

}  // namespace

std::string_view objective_of(Trainer trainer) { return kTrainerNames.at(static_cast<size_t>(trainer)); }

std::optional<Trainer> trainer_for(std::string_view objective) {
  const auto* const found = std::ranges::find(kTrainerNames, objective);
  if (found == kTrainerNames.end()) return std::nullopt;
  return static_cast<Trainer>(found - kTrainerNames.begin());
}

std::string_view title_of(Trainer trainer) {
  return trainer == Trainer::kSft ? "SFT" : objective_info(objective_of(trainer)).title;
}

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
