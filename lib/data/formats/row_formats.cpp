#include "data/formats/row_formats.hpp"

#include <algorithm>

#include "config/objectives.hpp"
#include "core/error.hpp"
#include "core/strings.hpp"
#include "data/formats/chat/row_dialogues.hpp"
#include "data/formats/chat/row_messages.hpp"
#include "data/formats/field_names.hpp"
#include "data/formats/labelled_rows.hpp"
#include "data/formats/prompt_rows.hpp"
#include "data/formats/row.hpp"
#include "data/formats/row_context.hpp"
#include "data/formats/row_tokens.hpp"
#include "data/formats/tokenized_rows.hpp"
#include "text/unicode.hpp"

namespace peftrun {
namespace {

EncodedExample encode_text(const Row& row, const EncodingRules& rules) {
  const std::string text = row.text("text");
  EncodedExample encoded = tokenize_text(row, rules, text, 0);
  // A blank row would teach the model to stop at once. Without labels it is dropped, and counted.
  if (text::skip_white_space(text, 0) == text.size()) std::ranges::fill(encoded.labels, kIgnoreLabel);
  return encoded;
}

EncodedExample encode_completion(const Row& row, const EncodingRules& rules) {
  const std::string prompt = row.text("prompt");
  return tokenize_completion(row, rules, prompt, row.text("completion"));
}

bool has_turns(const Row& row) { return holds_messages(row, "prompt") || holds_messages(row, "completion"); }

// In the order in which `auto` tries them. The last is for pairs under `format: chat` alone.
std::span<const FormatSpec> formats() {
  using enum RowFormat;
  constexpr TooLong kDrop = TooLong::kDrop;
  constexpr TooLong kSplit = TooLong::kSplit;
  static const std::vector<std::string> prompts{"prompt", "messages", "conversations", "instruction",
                                                "input",  "history",  "system",        "tools"};
  static const std::vector<FormatSpec> table{
      {"tokens", kTokens, {"input_ids"}, {"labels"}, encode_tokens, kSplit},
      {"chat", kChat, {"messages"}, {"system", "tools"}, encode_chat, kDrop},
      {"chat", kChat, {"conversations"}, {"system", "tools"}, encode_chat, kDrop},
      {"alpaca",
       kAlpaca,
       {"instruction", "output"},
       {"input", "history", "system", "tools"},
       encode_alpaca,
       kDrop},
      {"chat", kChat, {"prompt", "completion"}, {"system", "tools"}, encode_exchange, kDrop, has_turns},
      {"completion", kCompletion, {"prompt", "completion"}, {"system"}, encode_completion, kDrop},
      {"text", kText, {"text"}, {}, encode_text, kSplit},
      {"preference", kPreference, {"chosen", "rejected"}, prompts, encode_preference, kDrop},
      {"chat preference", kPreference, {"chosen", "rejected"}, prompts, encode_chat_preference, kDrop},
  };
  return table;
}

std::string objectives_for_pairs() {
  std::vector<std::string> names;
  for (const ObjectiveInfo& objective : all_objectives()) {
    const ExampleKind examples = objective.needs.examples;
    if (examples == ExampleKind::kPair || examples == ExampleKind::kLabelled)
      names.emplace_back(objective.name);
  }
  return join(names, " or ");
}

// The first of the wanted formats whose fields are there. Those that `columns` speaks of go first, or it
// would have no effect, and those that data.ignore speaks of go last. If there is none, the one that the user
// seems to be after: encoding then names what is missing.
const FormatSpec* detect(RowFormat wanted, const Row& row, const std::vector<std::string>& ignore) {
  const auto is_mapped = [&](const std::string& field) { return row.columns().contains(field); };
  const auto is_renamed = [&](const std::string& field) {
    return is_mapped(field) && row.columns().at(field) != field;
  };
  const auto is_there = [&](const std::string& field) { return row.has(field); };
  const auto is_ignored = [&](const std::string& field) { return is_named_in(ignore, field); };
  const auto grade = [&](const FormatSpec& spec) {
    if (wanted == RowFormat::kAuto ? spec.is_detected != nullptr && !spec.is_detected(row)
                                   : spec.format != wanted)
      return -1;
    const auto point_for = [&](const auto& holds) { return std::ranges::any_of(spec.fields, holds) ? 1 : 0; };
    if (std::ranges::all_of(spec.fields, is_there))
      return 4 + 2 * point_for(is_mapped) - point_for(is_ignored);
    return point_for(is_renamed) + point_for(is_there);
  };
  const FormatSpec& best = *std::ranges::max_element(formats(), {}, grade);
  return wanted != RowFormat::kAuto || grade(best) > 0 ? &best : nullptr;
}

}  // namespace

EncodedExample EncodedExample::pair(EncodedExample chosen, const EncodedExample& rejected) {
  ensure(!chosen.input_ids.empty() && !rejected.input_ids.empty(), "both sides of a pair have tokens");
  if (chosen.caution.empty()) chosen.caution = rejected.caution;
  if (chosen.input_ids == rejected.input_ids)
    chosen.caution = "with the same chosen and rejected answer, from which nothing is learned";
  chosen.rejected_start = std::ssize(chosen.input_ids);
  chosen.input_ids.insert(chosen.input_ids.end(), rejected.input_ids.begin(), rejected.input_ids.end());
  chosen.labels.insert(chosen.labels.end(), rejected.labels.begin(), rejected.labels.end());
  return chosen;
}

void EncodedExample::truncate(int64_t limit) {
  const int64_t kept = std::min(rejected_start, limit);
  for (std::vector<int32_t>* values : {&input_ids, &labels}) {
    values->resize(std::min(std::ssize(*values), rejected_start + limit));
    values->erase(values->begin() + kept, values->begin() + rejected_start);
  }
  rejected_start = kept;
}

bool FormatSpec::reads(const std::string& field) const {
  return std::ranges::count(fields, field) + std::ranges::count(optional_fields, field) > 0;
}

bool FormatSpec::may_use_template() const {
  return format == RowFormat::kChat || format == RowFormat::kAlpaca || format == RowFormat::kPreference ||
         format == RowFormat::kPrompt;
}

const FormatSpec& choose_format(RowFormat wanted, const EncodingRules& rules, const Row& row) {
  if (rules.examples == ExampleKind::kPrompt) return prompt_format(wanted);
  const bool is_labelled = rules.examples == ExampleKind::kLabelled;
  const bool may_be_pair = wanted == RowFormat::kAuto || wanted == RowFormat::kChat;
  const bool needs_pairs =
      rules.examples == ExampleKind::kPair ||
      (is_labelled && (may_be_pair ? is_meant_as_pair(row) : wanted == RowFormat::kPreference));
  if (needs_pairs && row.has("label") && row.has("completion") && !row.has("chosen"))
    row.fail("the row is one labelled answer, not a pair; set train.objective: kto");
  if (needs_pairs && wanted == RowFormat::kChat) return formats().back();
  const FormatSpec* spec =
      detect(needs_pairs && wanted == RowFormat::kAuto ? RowFormat::kPreference : wanted, row, rules.ignore);
  if (is_labelled && (spec == nullptr || spec->format == RowFormat::kText)) {
    row.fail(fmt::format(
        "KTO needs a prompt and an answer apart, but the row has {}; name its fields with data.columns: "
        "{{prompt: FIELD, completion: FIELD, label: FIELD}}, or {{messages: FIELD, label: FIELD}}",
        row.describe_fields()));
  }
  if (spec == nullptr) {
    row.fail(
        fmt::format("the row has {}, but no text, messages, instruction and output, prompt and completion, "
                    "or input_ids; name its fields with data.columns: {{prompt: FIELD, completion: FIELD}}, "
                    "{{messages: FIELD}} or {{text: FIELD}}",
                    row.describe_fields()));
  }
  if (is_labelled || needs_pairs == (spec->format == RowFormat::kPreference)) return *spec;
  row.fail(
      needs_pairs
          ? fmt::format("this train.objective needs preference rows, not the {} format; remove data.format",
                        spec->name)
          : fmt::format("the rows are in the preference format; set train.objective: {}, or to train on the "
                        "chosen answers alone, set data.columns: {{completion: chosen}}",
                        objectives_for_pairs()));
}

Columns with_usual_names(RowFormat wanted, const EncodingRules& rules, const Row& row) {
  Columns columns = row.columns();
  const auto is_there = [&](const std::string& field) { return row.has(field); };
  const auto is_whole = [&](const FormatSpec& spec) { return std::ranges::all_of(spec.fields, is_there); };
  const bool has_format = wanted == RowFormat::kAuto ? std::ranges::any_of(formats(), is_whole)
                                                     : wanted != RowFormat::kAlpaca || row.has("output");
  const bool has_one_answer =
      rules.examples == ExampleKind::kSequence || rules.examples == ExampleKind::kLabelled;
  if (has_format || columns.size() > columns.count(kLabelField) || !has_one_answer ||
      ignores_others(rules.ignore))
    return columns;
  if (wanted == RowFormat::kAuto && holds_messages(row, "conversation")) {
    columns["messages"] = "conversation";
    return columns;
  }
  const std::string question = row.has("instruction") ? "instruction" : "question";
  if (!row.has(question) || !row.has("response")) return columns;
  if (question != "instruction") columns["instruction"] = question;
  columns["output"] = "response";
  return columns;
}

const FormatSpec* format_as_turns(const FormatSpec& format, const EncodingRules& rules, const Row& row) {
  const bool is_pair = format.format == RowFormat::kPreference;
  if (rules.chat_template == nullptr || (!is_pair && format.format != RowFormat::kCompletion)) return nullptr;
  const std::string prompt = prompt_field(row, format);
  if (prompt == "instruction" || !is_bare_prompt(row, prompt, rules)) return nullptr;
  if (!is_pair) return &*std::ranges::find(formats(), &encode_exchange, &FormatSpec::encode);
  return holds_messages(row, "chosen") || holds_messages(row, "rejected") ? nullptr : &formats().back();
}

}  // namespace peftrun
