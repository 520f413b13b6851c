#include "data/formats/labelled_rows.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "data/formats/chat/row_dialogues.hpp"
#include "data/formats/field_names.hpp"
#include "data/formats/row.hpp"
#include "text/unicode.hpp"

namespace peftrun {
namespace {

// In their loose forms. A spreadsheet saves true and false in its user's language.
constexpr std::string_view kGoodLabels =
    "true t yes y good desirable chosen thumbsup wahr vrai verdadero verdadeiro vero waar";
constexpr std::string_view kBadLabels =
    "false f no n bad undesirable rejected thumbsdown falsch faux falso onwaar";

std::optional<double> label_number(const Json& label) {
  if (!label.is_string()) return label.is_number() ? std::optional(label.get<double>()) : std::nullopt;
  std::string cell = label.get<std::string>();
  cell.resize(text::skip_white_space_backward(cell, cell.size()));
  cell.erase(0, text::skip_white_space(cell, 0));
  std::ranges::replace(cell, ',', '.');
  double number = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), number);
  return error == std::errc() && end == cell.data() + cell.size() ? std::optional(number) : std::nullopt;
}

// kNone if it says neither. -1 marks a bad answer in some data sets, and an unlabelled one in others.
Feedback feedback_in(const Json& label) {
  using enum Feedback;
  if (label.is_boolean()) return label == true ? kGood : kBad;
  if (const std::optional<double> number = label_number(label))
    return *number == 1 ? kGood : (*number == 0 ? kBad : kNone);
  const std::string word = label.is_string() ? loose_name(label.get_ref<const std::string&>()) : "";
  return is_word_of(kGoodLabels, word) ? kGood : (is_word_of(kBadLabels, word) ? kBad : kNone);
}

std::string label_field(const Row& row) { return first_meant(row, {kLabelField, kKtoTagField}); }

[[noreturn]] void fail_for_label(const Row& row, const EncodingRules& rules) {
  for (const char* field : {kLabelField, kKtoTagField}) {
    if (is_named_in(rules.ignore, field))
      row.fail(fmt::format("data.ignore leaves out '{}', which KTO needs; remove it from that list", field));
    if (row.has_null(field))
      row.fail(fmt::format("field {} is null; give true or false, or remove the row", row.describe(field)));
  }
  row.fail(fmt::format(
      "KTO needs a label that says whether the answer is good, but the row has {}; add `label` with true or "
      "false, name its field with data.columns: {{label: FIELD}}, or give pairs with `chosen` and `rejected`",
      row.describe_fields()));
}

}  // namespace

bool is_meant_as_pair(const Row& row) {
  const std::string answer = first_meant(row, {"chosen", "rejected", "completion", "output"});
  if (answer != "chosen" && answer != "rejected") return false;
  return row.has("chosen") == row.has("rejected") || label_field(row).empty();
}

Feedback read_feedback(const Row& row, const EncodingRules& rules) {
  const std::string field = label_field(row);
  if (field.empty()) fail_for_label(row, rules);
  const Json label(row.json(field));
  const Feedback feedback = feedback_in(label);
  if (feedback == Feedback::kNone) {
    constexpr size_t kLongestShown = 60;
    const std::string shown = label.dump();
    row.fail(fmt::format(
        "field {} is {}, which does not plainly say whether the answer is good; give true or false, 1 or 0, "
        "or yes or no, or derive it with a source's `compose`, as in label: '{{{{ rating | float > 3 }}}}'",
        row.describe(field), shown.size() > kLongestShown ? "a long value" : shown));
  }
  if (!row.columns().contains(kLabelField) && row.has(kKtoTagField) &&
      feedback_in(*row.find(kKtoTagField)) != feedback) {
    row.fail(fmt::format("fields {} and {} disagree; choose one with data.columns: {{label: FIELD}}",
                         row.describe(field), row.describe(kKtoTagField)));
  }
  return feedback;
}

bool is_labelled_bad(const Row& row) {
  const Json* label = row.find(label_field(row));
  return label != nullptr && !label_number(*label) && feedback_in(*label) == Feedback::kBad;
}

}  // namespace peftrun
