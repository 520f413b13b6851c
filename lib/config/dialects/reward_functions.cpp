#include "config/dialects/reward_functions.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "config/values/scorers.hpp"
#include "core/strings.hpp"

namespace peftrun::config {
namespace {

constexpr const char* kRewardsKey = "grpo.rewards";
// An answer that opens with its only block of reasoning, and closes it.
constexpr const char* kThinkFormat = R"((?s)\A<think>(?!.*<think>).*?</think>)";

bool is_think_format(std::string_view function) {
  return is_listed(function, "think_format_reward trl.rewards.think_format_reward");
}

// What the program of docs/switching.md imports. Empty for a model, and for TRL's maker of a function.
std::string import_path(const std::string& function) {
  if (is_listed(function, "accuracy_reward reasoning_accuracy_reward think_format_reward"))
    return "trl.rewards." + function;
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '.';
  };
  const bool is_path = std::ranges::all_of(function, is_plain) && function.find('.') != std::string::npos;
  return is_path ? function : "";
}

// The override that serves them all, to be pasted.
std::string rewards_override(const std::vector<std::string>& functions) {
  std::vector<std::string> names{std::string(kRewardName)};
  std::vector<std::string> scorers;
  for (const std::string& function : functions) {
    const std::string path = import_path(function);
    std::string name = path.substr(path.rfind('.') + 1);
    if (name.empty() || std::ranges::count(names, name) > 0) name = fmt::format("reward_{}", names.size());
    names.push_back(name);
    scorers.push_back(fmt::format("{{name: {}, command: [python, serve_reward.py, {}]}}", name,
                                  path.empty() ? "MODULE.FUNCTION" : path));
  }
  return fmt::format("'{}=[{}]'", kRewardsKey, join(scorers));
}

void give_weight(Node& scorer, Node weight) {
  if (scorer.is_scalar()) {
    Node name = scorer;
    name.name = "name";
    scorer = {.kind = Node::Kind::kMap, .place = name.place, .children = {name}};
  }
  weight.name = "weight";
  if (scorer.is_map() && scorer.find("weight") == nullptr) scorer.children.push_back(std::move(weight));
}

}  // namespace

void translate_reward_functions(Keys& keys, const Entry& model, Translation& out) {
  const Entry given = keys.take("reward_funcs");
  std::vector<std::string> functions = texts_of(given);
  if (model) functions.insert(functions.begin(), "");
  if (const Entry weights = keys.take("reward_weights"); weights && !is_number(weights->node(), 1)) {
    for (const Value& weight : items_of(*weights)) {
      weight.number();
      out.rewards.weights.push_back(weight.node());
    }
  }
  if (functions.empty()) return;  // A script of the user's has them.
  if (functions.size() == 1 && is_think_format(functions.front()))
    return out.set(kRewardsKey, {{"name", "think_format_reward"}, {"regex", kThinkFormat}}, *given);
  const Value& cause = model ? *model : *given;
  keys.pass_over(model);
  keys.pass_over(given);
  out.rewards.refusal = fmt::format(
      "{}: {}: peftrun runs {} itself, but asks programs for rewards; save serve_reward.py from "
      "docs/switching.md, and pass {}",
      cause.node().place, cause.key(), model ? "no reward model" : "no Python", rewards_override(functions));
}

void settle_rewards(Translation& translation, Errors& errors) {
  const auto report = [&](std::string message) {
    errors.add(std::move(message));
    errors.doubt(kRewardsKey);
  };
  const auto& [refusal, weights] = translation.rewards;
  const auto found = translation.settings.find(kRewardsKey);
  if (found == translation.settings.end() || found->second.is_empty()) {
    if (!refusal.empty()) report(refusal);
    return;
  }
  if (weights.empty()) return;
  const std::span<Node> scorers =
      found->second.is_list() ? std::span(found->second.children) : std::span(&found->second, 1);
  if (scorers.size() != weights.size()) {
    return report(
        fmt::format("{}: reward_weights: the list has {} and {} has {}; give one scorer for each weight, or "
                    "remove the key",
                    weights.front().place, weights.size(), kRewardsKey, scorers.size()));
  }
  for (size_t i = 0; i < scorers.size(); ++i) give_weight(scorers[i], weights[i]);
}

}  // namespace peftrun::config
