#include "data/formats/row_context.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "data/formats/chat/row_dialogues.hpp"
#include "data/formats/field_kinds.hpp"
#include "data/formats/field_names.hpp"
#include "data/formats/prompt_rows.hpp"
#include "data/formats/row.hpp"
#include "data/formats/text_pool.hpp"
#include "text/chat/chat_template.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "text/unicode.hpp"

namespace peftrun {
namespace {

constexpr std::array kContextFields{"background", "context",  "contexts", "input_context",
                                    "passage",    "passages", "document"};
constexpr std::array kSystemFields{"system_prompt", "system_message", "system_instruction"};
constexpr std::array kAnswerFields{"completion", "chosen", "rejected"};

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(text::skip_white_space(text, 0));
  return text.substr(0, text::skip_white_space_backward(text, text.size()));
}

// Empty unless the field is text.
std::string_view text_of(const Row& row, const std::string& field) {
  const Json* value = row.find(field);
  return value != nullptr && value->is_string() ? value->get_ref<const std::string&>() : std::string_view();
}

void add_paragraph(std::string& text, std::string_view paragraph) {
  if (!trimmed(paragraph).empty()) text.append(text.empty() ? "" : "\n\n").append(paragraph);
}

bool is_free(const Row& row, const std::string& field) {
  return (row.has(field) || row.has_null(field)) && !row.is_renamed(row.name_in_file(field));
}

bool starts_with_system_message(const Json* messages) {
  return messages != nullptr && messages->is_array() && !messages->empty() &&
         has_role(messages->front(), "system");
}

// Gives the row a `system`, if it has one under another name. An empty one matters too: all the pairs of a
// file that has the field go through the template.
void rename_system(Row& row, const EncodingRules& rules, std::set<std::string>& added) {
  if (row.columns().contains("system") || is_named_in(rules.ignore, "system")) return;
  for (const char* field : kSystemFields) {
    const bool is_vacant =
        !row.has("system") || (row.find("system")->is_string() && text_of(row, "system").empty());
    if (!is_vacant || !is_free(row, field) || (text_of(row, field).empty() && rules.chat_template == nullptr))
      continue;
    row.set("system", text_of(row, field));
    added.insert(row.name_in_file(field));
  }
}

// The paragraphs of the context fields that hold a text, or a list of them.
std::string gather_context(Row& row, TextPool& known, std::set<std::string>& added) {
  std::string context;
  for (const char* field : kContextFields) {
    if (!row.has(field) || !is_free(row, field)) continue;
    if (const Json list = list_in(*row.find(field));
        list.is_array() && std::ranges::all_of(list, &Json::is_string))
      row.set(field, list);
    const Json& value = *row.find(field);
    if (value.is_object() || !std::ranges::all_of(value, &Json::is_string) || known.holds(value)) continue;
    for (const Json& passage : value) add_paragraph(context, passage.get_ref<const std::string&>());
    known.add(value);
    added.insert(row.name_in_file(field));
  }
  return context;
}

// The text of the first message that is the user's, if there is one.
OrderedJson* first_question(OrderedJson& messages) {
  for (OrderedJson& message : messages) {
    if (!message.is_object()) break;
    const bool has_role_key = message.contains("role");
    const OrderedJson role = message.value(has_role_key ? "role" : "from", OrderedJson());
    if (!role.is_string() || !is_word_of("user human", loose_name(role.get<std::string>()))) continue;
    const auto content = message.find(has_role_key ? "content" : "value");
    return content != message.end() && content->is_string() ? &*content : nullptr;
  }
  return nullptr;
}

// An answer's messages may repeat the question, and must then go on doing so.
void put_before_question(Row& row, const std::vector<std::string>& fields, const std::string& context) {
  OrderedJson first;
  for (const std::string& field : fields) {
    if (!row.has(field) || !row.find(field)->is_array()) continue;
    OrderedJson messages = row.json(field);
    OrderedJson* question = first_question(messages);
    if (question != nullptr && first.is_null()) first = *question;
    if (question != nullptr && *question == first)
      *question = context + "\n\n" + question->get<std::string>();
    row.set(field, std::move(messages));
  }
}

}  // namespace

std::string prompt_field(const Row& row, const FormatSpec& format) {
  if (format.format == RowFormat::kTokens || format.format == RowFormat::kText) return "";
  if (format.format == RowFormat::kPrompt) return field_to_answer(row);
  if (format.format != RowFormat::kPreference) return format.fields.front();
  return first_meant(row, {"prompt", "instruction", "question", "conversations", "messages", "input"});
}

std::vector<std::string> turn_markers(const ChatTemplate& chat) {
  constexpr std::string_view kSample = "Sample0";
  if (chat.turn_end().empty()) return {};  // As for a template that fails, or never ends.
  std::vector<std::string> markers{std::string(trimmed(chat.turn_end()))};
  try {
    const std::string text =
        chat.render({{make_message("user", std::string(kSample))}}, /*add_generation_prompt=*/true);
    if (const size_t at = text.rfind(kSample); at != std::string::npos) {
      const std::string_view rest = trimmed(std::string_view(text).substr(at + kSample.size()));
      markers.emplace_back(trimmed(rest.substr(0, rest.find('\n'))));
    }
  } catch (const InputError&) {
    markers.emplace_back();  // The rows that need this template report its fault.
  }
  std::erase_if(markers,
                [](const std::string& marker) { return marker.size() < 4; });  // Prose has these too.
  return markers;
}

bool is_bare_prompt(const Row& row, const std::string& field, const EncodingRules& rules) {
  if (field.empty() || !row.has(field) || row.find(field)->is_structured()) return false;
  const std::string_view prompt = text_of(row, field);
  const auto starts_answer = [&](const char* side) {
    return !prompt.empty() && text_of(row, side).size() > prompt.size() &&
           text_of(row, side).starts_with(prompt);
  };
  const bool reads_pairs = rules.examples == ExampleKind::kPair || rules.examples == ExampleKind::kLabelled;
  if (reads_pairs && starts_answer("chosen") && starts_answer("rejected")) return false;
  if (rules.tokenizer != nullptr) {
    const auto bos = rules.tokenizer->special_tokens().find("bos_token");
    if (bos != rules.tokenizer->special_tokens().end() && !bos->second.empty() &&
        trimmed(prompt).starts_with(bos->second))
      return false;
  }
  return std::ranges::none_of(rules.turn_markers, [&](const std::string& marker) {
    return prompt.find(marker) != std::string_view::npos;
  });
}

bool has_system_field(const Row& row, const EncodingRules& rules) {
  if (row.columns().contains("system")) return true;
  const auto is_there = [&](const char* field) { return is_free(row, field); };
  return !ignores_others(rules.ignore) &&
         (is_there("system") || std::ranges::any_of(kSystemFields, is_there));
}

std::set<std::string> add_context(Row& row, const FormatSpec& format, const EncodingRules& rules) {
  std::set<std::string> added;
  if (!format.reads("system")) return added;
  const std::string prompt = prompt_field(row, format);
  std::vector<std::string> fields{prompt};
  for (const char* field : kAnswerFields) {
    if (format.reads(field) && row.has(field) && row.find(field)->is_array()) fields.emplace_back(field);
  }

  std::string context;
  if (!ignores_others(rules.ignore)) {
    const auto has_own = [&](const std::string& field) {
      return starts_with_system_message(row.find(field));
    };
    if (std::ranges::none_of(fields, has_own)) rename_system(row, rules, added);
    TextPool known;
    for (const std::string& field : fields) known.add(row.find(field));
    for (const char* field : {"system", "input"}) known.add(format.reads(field) ? row.find(field) : nullptr);
    context = gather_context(row, known, added);
  }
  // Without turns, a system prompt is the first paragraph.
  if (format.format == RowFormat::kCompletion && has_system_field(row, rules)) {
    TextPool known;
    known.add(row.find(prompt));
    std::string system(text_of(row, "system"));
    if (row.has("system") && !known.holds(system)) {
      add_paragraph(system, context);
      context = std::move(system);
      added.insert(row.name_in_file("system"));
    }
  }
  if (context.empty()) return added;

  if (prompt == "instruction") {
    std::string input = row.has("input") ? row.text("input") : "";
    add_paragraph(input, context);
    row.set("input", input);
  } else {
    if (is_bare_prompt(row, prompt, rules)) row.set(prompt, context + "\n\n" + row.text(prompt));
    put_before_question(row, fields, context);
  }
  return added;
}

}  // namespace peftrun
