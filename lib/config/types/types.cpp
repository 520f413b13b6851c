#include "config/types/types.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/strings.hpp"
#include "core/units.hpp"

namespace peftrun::config {
namespace {

constexpr std::string_view kNumberPattern = "[+]?[0-9_.]+([eE][-+]?[0-9]+)?";
constexpr const char* kTextSchema = R"({"type": ["string", "number"]})";

// `limits` are the schema's further members.
std::string number_schema(std::string_view type, std::string_view limits) {
  return fmt::format(R"({{"type": ["{}", "string"], "pattern": "^{}$", {}}})", type, kNumberPattern, limits);
}

Type<double> number_where(std::string allowed, std::string_view limits, std::function<bool(double)> holds) {
  return {std::move(allowed), number_schema("number", limits),
          [holds = std::move(holds)](const Value& value) {
            if (!holds(value.number())) value.reject();
            return value.number();
          }};
}

bool read_boolean(const Value& value) {
  if (const std::optional<bool> flag = parse_boolean(value.text())) return *flag;
  value.reject();
}

std::string read_path(const Value& value) {
  const std::string& path = value.text();
  if (path.find('\n') != std::string::npos) value.fail("the path holds a line break; write it on one line");
  if (path != "~" && !path.starts_with("~/")) return path;
  const std::optional<std::string> home = environment_variable("HOME");
  if (!home) value.fail(fmt::format("'{}' needs HOME, which is not set; give the full path", path));
  return *home + path.substr(1);
}

double read_duration(const Value& value) {
  const std::optional<double> seconds = parse_duration(value.text());
  if (!seconds || *seconds < 1e-3 || *seconds > 1e9) value.reject();
  return *seconds;
}

OrderedJson write_duration(double seconds) {
  if (std::fmod(seconds, 3600) == 0) return fmt::format("{}h", seconds / 3600);
  if (std::fmod(seconds, 60) == 0) return fmt::format("{}m", seconds / 60);
  return fmt::format("{}s", seconds);
}

std::array<double, 2> read_betas(const Value& value) {
  const std::vector<Node>& items = value.node().children;
  if (!value.node().is_list() || items.size() != 2) value.reject();
  return {below_one().read_child(value, items[0]), below_one().read_child(value, items[1])};
}

Warmup read_warmup(const Value& value) {
  if (const std::optional<double> percent = parse_amount(value.text(), "%")) {
    if (*percent < 0 || *percent > 100) value.reject();
    return {.is_share = true, .amount = *percent / 100};
  }
  const double amount = value.number();
  if (amount > 0 && amount < 1) {
    value.fail(fmt::format("'{}' is not a whole number of steps; for a share of the run, write {:.15g}%",
                           value.text(), amount * 100));
  }
  return {.is_share = false, .amount = static_cast<double>(integer(0).read(value))};
}

OrderedJson write_warmup(const Warmup& warmup) {
  if (warmup.is_share) return fmt::format("{:.15g}%", warmup.amount * 100);
  return static_cast<int64_t>(warmup.amount);
}

Interval read_interval(const Value& value) {
  for (const std::string_view unit : {"epoch", "epochs"}) {
    const std::optional<double> epochs = parse_amount(value.text(), unit);
    if (epochs && *epochs > 0 && *epochs <= 1e6) return {Interval::Unit::kEpochs, *epochs};
  }
  if (parse_number(value.text()))
    return {Interval::Unit::kSteps, static_cast<double>(integer(1).read(value))};
  return {Interval::Unit::kSeconds, read_duration(value)};
}

OrderedJson write_interval(const Interval& interval) {
  if (interval.unit == Interval::Unit::kSteps) return static_cast<int64_t>(interval.amount);
  if (interval.unit == Interval::Unit::kSeconds) return write_duration(interval.amount);
  return fmt::format("{}epoch", interval.amount);
}

Targets read_targets(const Value& value) {
  if (!value.node().is_list()) {
    const std::string& text = value.text();
    if (text == "all-linear") return {.kind = Targets::Kind::kAllLinear};
    // No module's path holds a comma, so outside a regex's brackets one can only be meant as a list.
    if (text.find(',') != std::string::npos && text.find_first_of("{[") == std::string::npos) {
      value.fail(fmt::format("'{0}' would be read as one regex; for a list, write [{0}]", text));
    }
    return {.kind = Targets::Kind::kRegex, .regex = text};
  }
  std::vector<std::string> names;
  for (const Node& item : value.node().children)
    names.push_back(text("a layer's name").read_child(value, item));
  if (names == std::vector<std::string>{"all-linear"}) return {.kind = Targets::Kind::kAllLinear};
  return {.kind = Targets::Kind::kNames, .names = std::move(names)};
}

OrderedJson write_targets(const Targets& targets) {
  if (targets.kind == Targets::Kind::kNames) return targets.names;
  return targets.kind == Targets::Kind::kRegex ? targets.regex : "all-linear";
}

ShardOver read_shard_over(const Value& value) {
  if (value.text() == "all") return {.kind = ShardOver::Kind::kAll};
  if (value.text() == "node") return {.kind = ShardOver::Kind::kNode};
  return {.kind = ShardOver::Kind::kRanks, .ranks = static_cast<int>(integer(1).read(value))};
}

OrderedJson write_shard_over(const ShardOver& over) {
  if (over.kind == ShardOver::Kind::kRanks) return over.ranks;
  return over.kind == ShardOver::Kind::kAll ? "all" : "node";
}

}  // namespace

std::optional<bool> parse_boolean(const std::string& text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

std::string any_of(std::initializer_list<std::string> schemas) {
  return fmt::format(R"({{"anyOf": [{}]}})", join({schemas.begin(), schemas.end()}));
}

std::string list_schema(const std::string& item) {
  return fmt::format(R"({{"type": "array", "items": {}}})", item);
}

std::string names_schema(std::span<const std::string> names) {
  return fmt::format(R"({{"enum": ["{}"]}})", join(names, R"(", ")"));
}

std::string amount_schema(std::string_view unit) {
  return fmt::format(R"({{"type": "string", "pattern": "^{} ?{}$"}})", kNumberPattern, unit);
}

Type<bool> boolean() {
  return {"true or false", R"({"enum": [true, false, "yes", "no", "on", "off"]})", read_boolean};
}

Type<int64_t> integer(int64_t least, int64_t most) {
  // A limit that only guards the arithmetic is named only to the user who passes it.
  const bool is_bounded = most < std::numeric_limits<int32_t>::max();
  return {is_bounded ? fmt::format("a whole number from {} to {}", least, most)
                     : fmt::format("a whole number, at least {}", least),
          number_schema("integer", fmt::format(R"("minimum": {}, "maximum": {})", least, most)),
          [=](const Value& value) {
            const int64_t number = value.integer();
            if (number < least) value.reject();
            if (number > most)
              value.fail(fmt::format("'{}' is too large; give at most {}", value.text(), most));
            return number;
          }};
}

Type<uint64_t> seed() {
  const Type<int64_t> type = integer(0, std::numeric_limits<int64_t>::max());
  return {type.allowed, type.schema, type.read};
}

Type<double> positive(std::optional<double> most) {
  return number_where(most ? fmt::format("a number above 0, at most {}", *most) : "a number above 0",
                      R"("exclusiveMinimum": 0)" + (most ? fmt::format(R"(, "maximum": {})", *most) : ""),
                      [=](double number) { return number > 0 && number <= most.value_or(number); });
}

Type<double> non_negative() {
  return number_where("a number, at least 0", R"("minimum": 0)", [](double number) { return number >= 0; });
}

Type<double> between(double least, double most) {
  return number_where(fmt::format("a number from {} to {}", least, most),
                      fmt::format(R"("minimum": {}, "maximum": {})", least, most),
                      [=](double number) { return number >= least && number <= most; });
}

Type<double> below_one() {
  return number_where("a number, at least 0 and below 1", R"("minimum": 0, "exclusiveMaximum": 1)",
                      [](double number) { return number >= 0 && number < 1; });
}

Type<std::string> text(std::string allowed) { return {std::move(allowed), kTextSchema, &Value::text}; }

Type<std::string> path(std::string allowed) { return {std::move(allowed), kTextSchema, read_path}; }

Type<double> duration() {
  return {"a time, such as 90s, 10m or 1h30m", R"({"type": "string", "pattern": "^([0-9.]+ ?[a-z]+ ?)+$"})",
          read_duration, write_duration};
}

Type<std::array<double, 2>> betas() {
  return {
      "a list of two numbers, each at least 0 and below 1",
      fmt::format(R"({{"type": "array", "items": {}, "minItems": 2, "maxItems": 2}})", below_one().schema),
      read_betas};
}

Type<Warmup> warmup() {
  return {"a share from 0% to 100%, or a whole number of steps",
          any_of({amount_schema("%"), integer(0).schema}), read_warmup, write_warmup};
}

Type<Interval> interval() {
  return {"a number of steps (100), a time (15m) or epochs (0.25epoch)",
          any_of({integer(1).schema, duration().schema, amount_schema("epochs?")}), read_interval,
          write_interval};
}

Type<Targets> targets() {
  return {"all-linear, a list of name endings, or one regex",
          R"({"type": ["string", "array"], "items": {"type": "string"}, "examples": ["all-linear"]})",
          read_targets, write_targets};
}

Type<ShardOver> shard_over() {
  return {"all, node or a number of ranks", any_of({R"({"enum": ["all", "node"]})", integer(1).schema}),
          read_shard_over, write_shard_over};
}

std::string alternatives(std::span<const std::string> names) {
  return names.size() < 2 ? join(names) : join(names.first(names.size() - 1)) + " or " + names.back();
}

size_t find_choice(const Value& value, std::span<const std::string> names) {
  const std::string word = lower_case(value.text());
  const auto found = std::ranges::find(names, word);
  if (found == names.end()) value.reject();
  return found - names.begin();
}

}  // namespace peftrun::config
