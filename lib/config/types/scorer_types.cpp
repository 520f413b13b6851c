#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "config/types/types.hpp"
#include "core/strings.hpp"

namespace peftrun::config {
namespace {

using ScorerKind = ScorerConfig::Kind;

constexpr const char* kScorerForms =
    "exact_match, contains, number, json, {regex: PATTERN} or {command: [PROGRAM, ARGUMENT, ...]}";

Type<ScorerKind> built_in_scorer() {
  return choice<ScorerKind>({{"exact_match", ScorerKind::kExactMatch},
                             {"contains", ScorerKind::kContains},
                             {"number", ScorerKind::kNumber},
                             {"json", ScorerKind::kJson}});
}

// It becomes a field of the metrics, and a tag in the trackers.
std::string read_scorer_name(const Value& value) {
  const auto is_plain = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  if (!std::ranges::all_of(value.text(), is_plain) || value.text().size() > 64) value.reject();
  if (is_one_of(value.text(),
                {"loss", "examples", "target_tokens", "samples", "questions", "cut_off", "base"}))
    value.fail(fmt::format("'{}' is taken by another figure; choose another name", value.text()));
  return value.text();
}

ScorerConfig read_scorer(const Value& value) {
  if (value.node().is_list()) value.reject();
  if (!value.node().is_map()) return {.kind = built_in_scorer().read(value), .name = value.text()};
  const std::vector<std::string> keys{"regex", "command", "name", "weight", "timeout"};
  read_each(value.node(), [&](const Node& entry) {
    if (std::ranges::count(keys, entry.name) == 0) value.child(entry, "").reject_name(keys);
  });
  const Node* const regex = value.node().find("regex");
  const Node* const command = value.node().find("command");
  const Node* const name = value.node().find("name");
  ScorerConfig scorer;
  if (regex != nullptr && command != nullptr) value.fail("a scorer has a regex or a command; make it two");
  if (regex != nullptr) {
    scorer = {
        .kind = ScorerKind::kRegex, .name = "regex", .regex = text("a pattern").read_child(value, *regex)};
  } else if (command != nullptr) {
    scorer = {
        .kind = ScorerKind::kCommand,
        .name = "command",
        .command =
            list_of("a list of the program and its arguments", path("a word")).read_child(value, *command)};
    if (scorer.command.empty()) value.reject();
  } else if (name != nullptr) {
    scorer.kind = built_in_scorer().read_child(value, *name);
  } else {
    value.reject();
  }
  if (name != nullptr)
    scorer.name = read_scorer_name(value.child(*name, "up to 64 letters, digits and underscores"));
  if (const Node* weight = value.node().find("weight"))
    scorer.weight = value.child(*weight, "a number").number();
  if (const Node* timeout = value.node().find("timeout")) {
    if (command == nullptr) value.fail("only a command has a timeout; remove it");
    scorer.timeout_seconds = duration().read_child(value, *timeout);
  }
  return scorer;
}

std::vector<ScorerConfig> read_scorers(const Value& value) {
  if (!value.node().is_list()) return {read_scorer(value)};
  std::vector<ScorerConfig> all;
  read_each(value.node(), [&](const Node& item) {
    const Value child = value.child(item, kScorerForms);
    ScorerConfig scorer = read_scorer(child);
    if (std::ranges::count(all, scorer.name, &ScorerConfig::name) > 0)
      child.fail(fmt::format("two scorers are called {}; remove one, or give it a `name`", scorer.name));
    if (scorer.name == kRewardName && value.node().children.size() > 1)
      child.fail("reward is the name of the scorers' weighted sum; choose another");
    all.push_back(std::move(scorer));
  });
  return all;
}

OrderedJson write_scorers(const std::vector<ScorerConfig>& all) {
  OrderedJson list = OrderedJson::array();
  for (const ScorerConfig& scorer : all) {
    OrderedJson map{{"name", scorer.name}};
    if (scorer.kind == ScorerKind::kRegex) map["regex"] = scorer.regex;
    if (scorer.kind == ScorerKind::kCommand)
      map.update({{"command", scorer.command}, {"timeout", duration().write(scorer.timeout_seconds)}});
    if (scorer.weight != 1) map["weight"] = scorer.weight;
    list.push_back(map.size() == 1 ? map["name"] : map);
  }
  return list;
}

}  // namespace

Type<std::vector<ScorerConfig>> scorers() {
  const std::string one = any_of(
      {built_in_scorer().schema,
       fmt::format(
           R"({{"type": "object", "additionalProperties": false, "properties": {{"regex": {0}, "name": {0}, )"
           R"("weight": {0}, "command": {1}, "timeout": {2}}}}})",
           text("").schema, list_of("", text("")).schema, duration().schema)});
  return {fmt::format("a list of {}", kScorerForms), any_of({one, list_schema(one)}), read_scorers,
          write_scorers};
}

}  // namespace peftrun::config
