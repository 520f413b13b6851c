#include "config/load.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "config/dialects/dialects.hpp"
#include "config/dialects/other_tools.hpp"
#include "config/dialects/reward_functions.hpp"
#include "config/errors.hpp"
#include "config/evaluation_rules.hpp"
#include "config/objectives.hpp"
#include "config/overrides.hpp"
#include "config/sections/data.hpp"
#include "config/sections/output.hpp"
#include "config/sections/train.hpp"
#include "config/settings.hpp"
#include "config/sweep.hpp"
#include "config/unknown_key.hpp"
#include "core/console/log.hpp"
#include "core/error.hpp"
#include "core/files/files.hpp"

namespace peftrun {
namespace config {
namespace {

const Setting* first_in_section(std::string_view section) {
  const auto found = std::ranges::find(settings(), section, &Setting::section);
  return found == settings().end() ? nullptr : &*found;
}

void add_section(const Node& section, Given& given, Errors& errors) {
  const Setting* first = first_in_section(section.name);
  if (first == nullptr) return report_unknown_key(section.place, section.name, errors);
  if (!section.is_map() && !section.is_empty()) {
    errors.add(
        fmt::format("{}: {}: {} is not allowed; this is a section, so give its settings by name, such as {}",
                    section.place, section.name, section.quoted(), first->key));
    return errors.doubt(section.name);
  }
  for (const Node& entry : section.children) {
    const std::string key = section.name + "." + entry.name;
    if (find_setting(key) == nullptr) {
      report_unknown_key(entry.place, key, errors);
    } else {
      given[key] = entry;
    }
  }
}

Node read_root(const fs::path& file) {
  Node root = parse_yaml_file(read_text_file(file), file.string());
  if (!root.is_map() && !root.is_empty()) {
    throw InputError(
        "{}: a config is a map of sections such as `model:` and `data:`, not {}; check that it is the "
        "right file",
        root.place, root.quoted());
  }
  return root;
}

Given read_sections(const Node& root, Errors& errors) {
  Given given;
  for (const Node& section : root.children) {
    if (const Setting* dotted = find_setting(section.name)) {
      errors.add(
          fmt::format("{}: {}: dotted keys are for the command line; here write `{}:` indented under `{}:`",
                      section.place, dotted->key, dotted->name(), dotted->section()));
      errors.doubt(section.name);
    } else {
      add_section(section, given, errors);
    }
  }
  return given;
}

// Sets what `path` leads to inside `node`, the value of `key`. The path is empty, or like ".columns.prompt".
void set_inside(Node& node, const std::string& key, std::string_view path, const Node& value) {
  if (path.empty()) {
    std::string name = std::move(node.name);
    node = value;
    node.name = std::move(name);
    return;
  }
  if (!node.is_map() && !node.is_empty()) {
    throw InputError("{0}: {1}{2}: {1} is {3}, which has no keys; override {1} as a whole", kCommandLine, key,
                     path, node.quoted());
  }
  node.kind = Node::Kind::kMap;
  node.place = kCommandLine;
  const std::string name(path.substr(1, path.find('.', 1) - 1));
  if (node.find(name) == nullptr) node.children.push_back({.name = name});
  set_inside(*std::ranges::find(node.children, name, &Node::name), key + "." + name,
             path.substr(1 + name.size()), value);
}

struct Override {
  std::string path;
  Node value;
};

Override parse_override(const std::string& assignment) {
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos || equals == 0) {
    throw InputError("{}: '{}' is not KEY=VALUE; write it like train.epochs=3, in quotes if it holds spaces",
                     kCommandLine, assignment);
  }
  const std::string path = assignment.substr(0, equals);
  return {path, parse_yaml_value(assignment.substr(equals + 1), kCommandLine, path)};
}

// "data.columns" of "data.columns.prompt=q".
std::string overridden_key(const std::string& assignment) {
  const std::string path = assignment.substr(0, assignment.find('='));
  return path.substr(0, path.find('.', path.find('.') + 1));
}

void add_override(const std::string& assignment, Given& given, Errors& errors) {
  const std::string key = overridden_key(assignment);
  const bool is_read = errors.attempt([&] {
    auto [path, value] = parse_override(assignment);
    if (path.find('.') == std::string::npos) {
      value.name = path;
      if (value.is_empty())
        std::erase_if(given, [&](const auto& entry) { return entry.first.starts_with(key + "."); });
      return add_section(value, given, errors);
    }
    if (find_setting(key) == nullptr) return report_unknown_key(kCommandLine, key, errors);
    set_inside(given[key], key, path.substr(key.size()), value);
  });
  if (!is_read) errors.doubt(key);
}

void read_given(const Given& given, Config& loaded, Errors& errors) {
  for (const Setting& setting : settings()) {
    const auto found = given.find(setting.key);
    if (found == given.end() || found->second.is_empty()) continue;
    if (errors.attempt([&] { setting.read(found->second, loaded); })) {
      loaded.origins[found->first] = found->second.place;
    } else {
      errors.doubt(found->first);
    }
  }
}

void read_native(const Node& root, std::span<const std::string> overrides, Config& loaded, Errors& errors) {
  Given given = read_sections(root, errors);
  for (const std::string& assignment : overrides) add_override(assignment, given, errors);
  read_given(given, loaded, errors);
}

// An override may be in the tool's own spelling, and then changes the file before it is translated. Returns
// the others.
std::vector<std::string> override_foreign_keys(Node& root, std::span<const std::string> overrides,
                                               Errors& errors) {
  std::vector<std::string> ours;
  for (const std::string& assignment : overrides) {
    errors.attempt([&] {
      const auto [path, value] = parse_override(assignment);
      const std::string name = path.substr(0, path.find('.'));
      if (first_in_section(name) != nullptr && !(path == "adapter" && value.is_scalar()))
        return ours.push_back(assignment);
      if (root.find(name) == nullptr) root.children.push_back({.name = name});
      set_inside(*std::ranges::find(root.children, name, &Node::name), name, path.substr(name.size()), value);
      // For the tools, a key that is null can differ from one that is absent.
      if (assignment == name + "=")
        std::erase_if(root.children, [&](const Node& entry) { return entry.name == name; });
    });
  }
  return ours;
}

void read_foreign(Node root, const fs::path& file, std::span<const std::string> overrides, Config& loaded,
                  Errors& errors) {
  const std::vector<std::string> ours = override_foreign_keys(root, overrides, errors);
  // What the file's keys mean may depend on one of those overrides, and on the objective.
  bool is_translatable = errors.empty();
  Given given;
  for (const std::string& assignment : ours) add_override(assignment, given, errors);
  std::optional<std::string> objective;
  if (const auto found = given.find("train.objective"); found != given.end() && !found->second.is_empty()) {
    read_given({*found}, loaded, errors);
    objective = loaded.train->objective;
    is_translatable = is_translatable && loaded.origins.contains(found->first);
  }

  Translation translation = is_translatable ? translate(root, file, objective) : Translation();
  for (const std::string& message : translation.errors.messages()) errors.add(message);
  if (is_translatable && translation.errors.empty()) {
    translation.announce(file.string());
  } else {
    errors.doubt_all();  // Any setting may be missing from the translation.
  }
  for (const std::string& assignment : ours) add_override(assignment, translation.settings, errors);
  settle_rewards(translation, errors);
  // Two defaults go with others: the cap with the default warmup, and the targets with a new adapter.
  if (translation.settings.contains("adapter.init_from")) translation.defaults.erase("adapter.targets");
  if (translation.settings.contains("train.warmup")) translation.defaults.erase("train.max_warmup_steps");
  read_given(translation.defaults, loaded, errors);
  const bool has_rate = loaded.origins.contains("train.learning_rate");
  loaded.origins.clear();
  read_given(translation.settings, loaded, errors);
  if (has_rate) loaded.origins.emplace("train.learning_rate", file.string());
  errors.check({"train.batch_size", "train.batch_tokens", "data.max_length"},
               [&] { take_device_batch(translation.batch, loaded); });
}

void check_objective(const Config& config, Errors& errors) {
  const Config defaults;
  const auto is_changed = [&](const Setting& setting) {
    return setting.binding.write(config) != setting.binding.write(defaults);
  };
  for (const ObjectiveInfo& info : all_objectives()) {
    if (info.name == config.train->objective) {
      check_against_objective(config, errors);
    } else if (info.settings != nullptr && std::ranges::any_of(info.settings(), is_changed)) {
      log::warn("the {0} section has no effect, since train.objective is not {0}", info.name);
    }
  }
}

void check_together(const Config& config, const fs::path& file, Errors& errors) {
  for (const Setting& setting : settings()) {
    if (setting.fallback != kRequired || config.origins.contains(setting.key)) continue;
    errors.check({setting.key}, [&] {
      throw InputError("{}: {} is required{}; give {}", file.string(), setting.key,
                       config.origins.empty() && errors.empty() ? ", but the file sets nothing" : "",
                       setting.binding.allowed);
    });
  }
  check_evaluation_rules(config, errors);
  errors.check({"train.batch_tokens", "train.batch_size"}, [&] {
    if (!config.train->batch_tokens || !config.origins.contains("train.batch_size")) return;
    throw InputError(
        "{}: it cannot be set together with train.batch_size ({}); remove one, or unset it with an "
        "override such as `train.batch_size=`",
        describe_key(config.origins, "train.batch_tokens"), config.origins.at("train.batch_size"));
  });
  errors.check({"train.objective"}, [&] { check_objective(config, errors); });
}

// Its keys are other sections', so it is taken out of the file and the overrides. Returns the other
// overrides.
std::vector<std::string> take_sweep(Node& root, std::span<const std::string> overrides, SweepConfig& sweep,
                                    Errors& errors) {
  const auto add = [&](const Node& section) {
    for (const Node& entry : sweep_entries(section))
      errors.attempt([&] { set_sweep_axis(entry, sweep, errors); });
  };
  if (const Node* section = root.find(kSweepSection)) errors.attempt([&] { add(*section); });
  if (root.is_map())
    std::erase_if(root.children, [](const Node& entry) { return entry.name == kSweepSection; });
  std::vector<std::string> others;
  for (const std::string& assignment : overrides) {
    if (assignment.substr(0, assignment.find_first_of(".=")) != kSweepSection) {
      others.push_back(assignment);
      continue;
    }
    errors.attempt([&] {
      auto [path, value] = parse_override(assignment);
      if (path == kSweepSection) {
        sweep.axes.clear();
        return add(value);
      }
      value.name = path.substr(kSweepSection.size() + 1);
      add({.kind = Node::Kind::kMap, .children = {value}});
    });
  }
  return others;
}

void check_trials(const Config& config, const fs::path& file, Errors& errors) {
  const log::WithoutRepeats once;
  check_together(config, file, errors);
  for (int64_t trial = 0; errors.empty() && trial < config.sweep->trials(); ++trial)
    check_together(trial_config(config, trial), file, errors);
}

}  // namespace
}  // namespace config

Config load_config(const fs::path& file, std::span<const std::string> overrides) {
  config::Node root = config::read_root(file);
  config::refuse_other_tools(root, file);
  config::Errors errors;
  Config loaded;
  const std::vector<std::string> others = config::take_sweep(root, overrides, *loaded.sweep, errors);
  loaded.output->dir = "outputs" / file.stem();
  if (config::is_foreign(root, others)) {
    config::read_foreign(root, file, others, loaded, errors);
  } else {
    config::read_native(root, others, loaded, errors);
  }
  if (!loaded.origins.contains("train.learning_rate"))
    loaded.train->learning_rate = default_learning_rate(loaded.train->objective);
  if (!loaded.origins.contains("train.best_metric"))
    loaded.train->best_metric = objective_info(loaded.train->objective).progress_metric;
  config::check_trials(loaded, file, errors);
  errors.throw_if_any();
  return loaded;
}

Config config_from_overrides(std::span<const std::string> overrides) {
  config::Errors errors;
  Config loaded;
  config::read_native({}, overrides, loaded, errors);
  errors.throw_if_any();
  return loaded;
}

}  // namespace peftrun
