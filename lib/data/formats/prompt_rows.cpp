#include "data/formats/prompt_rows.hpp"

#include <fmt/format.h>

#include "data/formats/chat/row_dialogues.hpp"
#include "data/formats/labelled_rows.hpp"
#include "data/formats/row.hpp"
#include "data/formats/row_context.hpp"
#include "data/formats/row_tokens.hpp"
#include "text/chat/conversation.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "text/unicode.hpp"

namespace peftrun {
namespace {

std::string text_of_message(const OrderedJson& message) {
  const OrderedJson content = message.value("content", OrderedJson());
  return content.is_string() ? content.get<std::string>() : content.dump();
}

std::optional<std::string> answer_beside(const Row& row, const EncodingRules& rules) {
  const std::string field = first_meant(row, {"completion", "output", "chosen", "response"});
  if (field.empty() || !rules.reads_answer || is_empty_text(row.json(field))) return std::nullopt;
  return holds_messages(row, field) ? text_of_message(read_messages(row, field, rules).back())
                                    : row.text(field);
}

// With labels, the last run of them is the answer.
LastExchange exchange_of_ids(const Row& row, const EncodingRules& rules) {
  std::vector<int32_t> ids = row.ids("input_ids", rules.vocabulary, std::nullopt);
  const auto decode = [&](std::span<const int32_t> part) {
    return rules.tokenizer != nullptr ? rules.tokenizer->decode(part, /*skip_special_tokens=*/true) : "";
  };
  LastExchange exchange;
  if (row.has("labels")) {
    const std::vector<int32_t> labels = row.ids("labels", rules.vocabulary, kIgnoreLabel);
    if (labels.size() != ids.size()) row.fail("the row has not as many labels as input_ids; correct it");
    const auto [begin, end] = last_labelled_run(labels);
    if (begin <= 1 && end > 0)
      row.fail("the row's labels leave no prompt before them; remove them, to have all of it answered");
    if (end > 0) {
      exchange.answer = decode(std::span(ids).subspan(begin, end - begin));
      ids.resize(begin);
    }
  }
  exchange.question = decode(ids);
  exchange.prompt_ids = std::move(ids);
  return exchange;
}

LastExchange exchange_of_turns(const Row& row, const EncodingRules& rules, const std::string& field) {
  if (rules.chat_template == nullptr) {
    row.fail(
        "the prompt is a conversation, but there is no chat template; set tokenizer.chat_template to a file, "
        "or to a name such as chatml");
  }
  Messages messages = field == "instruction" ? alpaca_turns(row)
                      : is_conversation_field(field) || holds_messages(row, field)
                          ? read_messages(row, field, rules)
                          : Messages{make_message("user", row.text(field))};
  LastExchange exchange;
  if (messages.back()["role"] == "assistant") {
    if (field == "prompt") {
      row.fail(
          "the prompt ends with the assistant's message, and an answer cannot be begun for the model; move "
          "it "
          "to `answer`, or give the prompt as rendered text");
    }
    exchange.answer = text_of_message(messages.back());
    messages.pop_back();
  }
  if (messages.empty()) row.fail("the conversation has nothing to answer; start it with a user's message");
  const Conversation conversation = make_conversation(row, rules, std::move(messages));
  exchange.prompt_ids = tokenize_question(row, rules, conversation);
  exchange.messages = OrderedJson(conversation.messages).dump();
  exchange.question = text_of_message(conversation.messages.back());
  return exchange;
}

LastExchange exchange_of_text(const Row& row, const EncodingRules& rules, const std::string& field) {
  if (!read_tools(row, rules).is_null())
    row.fail(
        "the row's tools need a chat template; set data.format: chat, or to go without, data.ignore: "
        "[tools]");
  std::string text = field == "instruction" ? alpaca_prompt(row) : row.text(field);
  if (field != "instruction" && row.has("system") && !row.text("system").empty())
    text.insert(0, row.text("system") + "\n\n");
  return {.prompt_ids = text.empty() ? std::vector<int32_t>() : tokenize_opening(row, rules, text),
          .question = text};
}

// A text in `prompt` stands as it is, as in TRL and in a completion row.
bool is_meant_as_turn(const Row& row, const EncodingRules& rules, const std::string& field) {
  if (rules.chat_template == nullptr) return false;
  if (field == "instruction") return true;
  return field != "text" && is_bare_prompt(row, field, rules) &&
         (field != "prompt" || rules.prefers_chat || has_system_field(row, rules) || row.has("tools"));
}

template <RowFormat kWanted>
EncodedExample encode_prompt_row(const Row& row, const EncodingRules& rules) {
  std::string field = field_to_answer(row);
  if (field.empty() && kWanted == RowFormat::kCompletion && row.has("text")) field = "text";
  if (field.empty()) {
    row.fail(fmt::format(
        "the row has {}, but no prompt, messages, instruction, question or input_ids for the "
        "model to answer; "
        "name its field with data.columns: {{prompt: FIELD}}, and for a chat model set data.format: chat",
        row.describe_fields()));
  }
  const bool has_turns = is_conversation_field(field) || (field != "input_ids" && holds_messages(row, field));
  LastExchange exchange = field == "input_ids" ? exchange_of_ids(row, rules)
                          : has_turns || kWanted == RowFormat::kChat ||
                                  (kWanted == RowFormat::kAuto && is_meant_as_turn(row, rules, field))
                              ? exchange_of_turns(row, rules, field)
                              : exchange_of_text(row, rules, field);
  if (!exchange.answer) exchange.answer = answer_beside(row, rules);
  if (is_labelled_bad(row)) exchange.answer.reset();
  EncodedExample encoded{exchange.prompt_ids, std::vector(exchange.prompt_ids.size(), kIgnoreLabel)};
  if (field != "input_ids" && text::skip_white_space(exchange.question, 0) == exchange.question.size())
    encoded.caution = "with a blank question";
  if (rules.finds_last_exchange) encoded.last_exchange = std::move(exchange);
  return encoded;
}

}  // namespace

const FormatSpec& prompt_format(RowFormat wanted) {
  using enum RowFormat;
  const auto spec = [](std::string_view name, decltype(FormatSpec::encode) encode) {
    return FormatSpec{name,
                      kPrompt,
                      {"prompt"},
                      {"messages", "conversations", "instruction", "question", "input", "history", "system",
                       "tools", "input_ids", "labels", "completion", "output", "chosen"},
                      encode,
                      TooLong::kDrop};
  };
  static const FormatSpec usual = spec("prompt", encode_prompt_row<kAuto>);
  static const FormatSpec turns = spec("chat prompt", encode_prompt_row<kChat>);
  static const FormatSpec plain = spec("plain prompt", encode_prompt_row<kCompletion>);
  return wanted == kChat ? turns : (wanted == kCompletion || wanted == kText ? plain : usual);
}

// Chat data sets often have a `prompt` beside their messages, which is only the first of them.
std::string field_to_answer(const Row& row) {
  if (row.has("prompt") && holds_messages(row, "prompt") && row.columns().empty()) return "prompt";
  return first_meant(row, {"input_ids", "messages", "conversations", "instruction", "prompt", "question",
                           "problem", "conversation"});
}

}  // namespace peftrun
