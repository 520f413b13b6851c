// Writes settings out: as YAML, as JSON, as differences and as the reference page.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "config/load.hpp"
#include "config/objectives.hpp"
#include "config/sections/adapter.hpp"
#include "config/sections/eval.hpp"
#include "config/sections/output.hpp"
#include "config/sections/train.hpp"
#include "config/settings.hpp"
#include "config/sweep.hpp"
#include "core/strings.hpp"

namespace peftrun {
namespace {

using config::Setting;
using config::settings;

// Whether a YAML reader, ours or one that guesses types, takes the text for itself without quotes.
bool needs_no_quotes(std::string text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_./%-").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (text.empty() || text[0] == '-' || text[0] == '%' || !std::ranges::all_of(text, is_plain)) return false;
  for (char& letter : text) letter = static_cast<char>(std::tolower(letter));
  constexpr std::array kWords{"null", "true", "false", "yes", "no", "on", "off", ".inf", ".nan"};
  return std::ranges::find(kWords, text) == kWords.end() &&
         text.find_first_not_of("0123456789_.-e") != std::string::npos;
}

// YAML in flow style, on one line.
std::string flow_text(const OrderedJson& value) {
  if (value.is_structured()) {
    std::vector<std::string> items;
    for (const auto& [name, item] : value.items()) {
      items.push_back((value.is_object() ? name + ": " : "") + flow_text(item));
    }
    return value.is_object() ? "{" + join(items) + "}" : "[" + join(items) + "]";
  }
  if (value.is_string() && needs_no_quotes(value.get<std::string>())) return value.get<std::string>();
  std::string text = value.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
  // YAML 1.1 readers take 1e-08 for text, and 1.0e-08 for a number.
  if (value.is_number_float() && text.find('.') == std::string::npos && text.find('e') != std::string::npos) {
    text.insert(text.find('e'), ".0");
  }
  return text;
}

OrderedJson value_of(const Setting& setting, const Config& config) {
  if (setting.key == "train.batch_size" && config.train->batch_tokens) return nullptr;
  return setting.binding.write(config);
}

// Printing such a setting's default would make it the user's choice, against the adapter's own.
bool comes_from_adapter(const Setting& setting, const Config& config) {
  constexpr std::array kKeys{"adapter.type",           "adapter.rank",    "adapter.alpha",
                             "adapter.rslora",         "adapter.targets", "adapter.target_parameters",
                             "adapter.modules_to_save"};
  return config.adapter->init_from && std::ranges::find(kKeys, setting.key) != kKeys.end() &&
         !config.origins.contains(std::string(setting.key));
}

// Some settings matter once they choose the best step or trial.
bool changes_result(const Setting& setting, const Config& config) {
  const std::string& metric = config.train->best_metric;
  if (setting.key == "train.best_metric")
    return config.train->early_stopping || config.output->final_step == FinalStep::kBest;
  if (setting.section() != "eval" || setting.key == "eval.samples")
    return setting.effect == config::Effect::kChangesResult;
  const auto is_chosen = [&](const ScorerConfig& scorer) { return metric == "eval_" + scorer.name; };
  return (metric == "eval_reward" && needs_of(config).rewards.empty()) ||
         std::ranges::any_of(config.eval->scorers, is_chosen);
}

// A scorer's program may be mended before a run resumes.
Json without_programs(Json value) {
  if (!value.is_array()) return value;
  for (Json& item : value) {
    if (!item.is_object()) continue;
    item.erase("command");
    item.erase("timeout");
  }
  return value;
}

std::string describe_value(const Json& value) {
  return value.is_null() ? "unset" : flow_text(OrderedJson(value));
}

std::string reference_row(const Setting& setting) {
  std::string fallback = fmt::format("`{}`", setting.fallback);
  if (setting.fallback.empty()) fallback = "unset";
  if (setting.fallback == config::kRequired) fallback = config::kRequired;
  return fmt::format("| `{}`{} | {} | {} | {} |\n", setting.name(),
                     setting.effect == config::Effect::kKeepsResult ? " †" : "", fallback,
                     setting.binding.allowed, setting.help);
}

}  // namespace

std::string to_yaml(const Config& config) {
  std::string text;
  std::string section;
  for (const Setting& setting : settings()) {
    if (std::exchange(section, setting.section()) != setting.section()) text += section + ":\n";
    text += "  " + setting.name() + ":";
    if (comes_from_adapter(setting, config)) {
      text += "  # from adapter.init_from";
    } else if (const OrderedJson value = value_of(setting, config); !value.is_null()) {
      text += " " + flow_text(value);
    }
    text += "\n";
  }
  if (config.sweep->trials() > 0) text += "sweep: " + flow_text(config::sweep_json(config)) + "\n";
  return text;
}

OrderedJson to_json(const Config& config) {
  OrderedJson sections;
  for (const Setting& setting : settings()) {
    sections[setting.section()][setting.name()] = value_of(setting, config);
  }
  return sections;
}

std::vector<std::string> result_differences(const Json& saved, const Config& now) {
  const Config defaults;
  std::vector<std::string> lines;
  for (const Setting& setting : settings()) {
    if (!changes_result(setting, now)) continue;
    const bool is_saved =
        saved.contains(setting.section()) && saved[setting.section()].contains(setting.name());
    const Json there =
        is_saved ? saved[setting.section()][setting.name()] : Json(value_of(setting, defaults));
    const Json here = value_of(setting, now);
    if (without_programs(there) != without_programs(here)) {
      lines.push_back(
          fmt::format("{}: {} there, {} here", setting.key, describe_value(there), describe_value(here)));
    }
  }
  return lines;
}

std::string config::settings_reference() {
  std::string text;
  std::string section;
  for (const Setting& setting : settings()) {
    if (std::exchange(section, setting.section()) != setting.section()) {
      text += fmt::format("\n### {}\n\n| Key | Default | Values | Meaning |\n|---|---|---|---|\n", section);
    }
    text += reference_row(setting);
  }
  return text + "\n";
}

}  // namespace peftrun
