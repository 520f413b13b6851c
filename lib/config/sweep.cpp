#include "config/sweep.hpp"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "config/objectives.hpp"
#include "config/sections/output.hpp"
#include "config/settings.hpp"
#include "config/unknown_key.hpp"
#include "core/error.hpp"
#include "core/strings.hpp"

namespace peftrun {
namespace {

constexpr int64_t kMostTrials = 256;

// Trials share the base, the tokens, the memory plan and what they are judged by.
bool can_differ(const config::Setting& setting) {
  const std::string section = setting.section();
  if (section == "adapter") return setting.key != "adapter.init_from";
  // The trials share their scorers and the weights that are loaded.
  if (setting.name() == "rewards" || setting.name().starts_with("teacher")) return false;
  if (section != "train") return std::ranges::count(all_objectives(), section, &ObjectiveInfo::name) > 0;
  return setting.effect == config::Effect::kChangesResult &&
         !is_one_of(setting.name(), {"objective", "router_aux_loss"});
}

// As the setting spells it, so that 1e-4 and 0.0001 are one value.
OrderedJson spelled_value(const std::string& key, const config::Node& value, Config config) {
  const config::Setting& setting = *config::find_setting(key);
  setting.read(value, config);
  return setting.binding.write(config);
}

}  // namespace

int64_t SweepConfig::trials() const {
  int64_t count = axes.empty() ? 0 : 1;
  for (const Axis& axis : axes) count *= std::ssize(axis.values);
  return count;
}

std::string trial_name(int64_t index) { return fmt::format("trial-{}", index + 1); }

Config trial_config(Config sweep, int64_t index) {
  int64_t period = sweep.sweep->trials();
  for (const auto& [key, place, values] : std::exchange(sweep.sweep->axes, {})) {
    period /= std::ssize(values);
    config::find_setting(key)->read(values[index / period % std::ssize(values)], sweep);
    sweep.origins[key] = place;
    sweep.sweep->fixes_length |= is_one_of(key, {"train.epochs", "train.max_steps"});
  }
  sweep.output->dir = std::filesystem::path(sweep.output->dir) / trial_name(index);
  return sweep;
}

OrderedJson trial_settings(const Config& sweep, int64_t index) {
  const Config trial = trial_config(sweep, index);
  OrderedJson values;
  for (const SweepConfig::Axis& axis : sweep.sweep->axes)
    values[axis.key] = config::find_setting(axis.key)->binding.write(trial);
  return values;
}

std::vector<config::Node> config::sweep_entries(const Node& section) {
  if (!section.is_map() && !section.is_empty()) {
    throw InputError(
        "{}: sweep: {} is not allowed; give a list of values for each key, such as "
        "{{train.learning_rate: [1e-4, 3e-4]}}",
        section.place, section.quoted());
  }
  std::vector<Node> entries;
  for (const Node& entry : section.children) {
    if (!entry.is_map() || find_setting(entry.name) != nullptr) {
      entries.push_back(entry);
      continue;
    }
    for (const Node& inner : entry.children) entries.emplace_back(inner).name = entry.name + "." + inner.name;
  }
  return entries;
}

void config::set_sweep_axis(const Node& entry, SweepConfig& sweep, Errors& errors) {
  const std::string& key = entry.name;
  const Setting* const setting = find_setting(key);
  if (setting == nullptr) return report_unknown_key(entry.place + ": sweep", key, errors);
  const auto earlier = std::ranges::find(sweep.axes, key, &SweepConfig::Axis::key);
  const auto position = earlier == sweep.axes.end() ? earlier : sweep.axes.erase(earlier);
  if (entry.is_empty()) return;
  if (!can_differ(*setting)) {
    throw InputError(
        "{}: sweep: trials share one model, its data and their evaluation, so {} cannot differ between them; "
        "run a sweep for each value",
        entry.place, key);
  }
  const SweepConfig::Axis axis{key, entry.place, entry.is_list() ? entry.children : std::vector{entry}};
  const int64_t trials = std::max<int64_t>(1, sweep.trials()) * std::ssize(axis.values);
  if (trials == 0) throw InputError("{}: sweep: {} has no values; list some, or remove it", entry.place, key);
  if (trials > kMostTrials) {
    throw InputError("{}: sweep: with {} there would be {} trials, and the limit is {}; list fewer values",
                     entry.place, key, trials, kMostTrials);
  }
  const Config defaults;
  std::vector<OrderedJson> seen;
  read_each({.children = axis.values}, [&](const Node& value) {
    OrderedJson spelled = spelled_value(key, value, defaults);
    if (std::ranges::count(seen, spelled) > 0 && value.text != "auto")
      throw InputError("{}: sweep: {} lists {} twice; remove one", value.place, key, value.quoted());
    if (value.text != "auto") seen.push_back(std::move(spelled));
  });
  sweep.axes.insert(position, axis);
}

OrderedJson config::sweep_json(const Config& config) {
  OrderedJson lists = OrderedJson::object();
  for (const auto& [key, place, values] : config.sweep->axes) {
    for (const Node& value : values) lists[key].push_back(spelled_value(key, value, config));
  }
  return lists;
}

}  // namespace peftrun
