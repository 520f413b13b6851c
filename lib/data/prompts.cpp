#include "data/prompts.hpp"

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "core/strings.hpp"
#include "data/formats/chat/row_dialogues.hpp"
#include "data/formats/row.hpp"
#include "data/formats/row_context.hpp"
#include "data/formats/row_tokens.hpp"
#include "data/readers/data_file.hpp"
#include "data/readers/text_stream.hpp"

namespace peftrun {
namespace {

std::string prompt_field(const Row& row) {
  std::string field =
      first_meant(row, {"input_ids", "messages", "conversations", "instruction", "prompt", "text"});
  if (!field.empty()) return field;
  row.fail(fmt::format(
      "the row has {}, but no prompt, text, messages, instruction or input_ids; name its field with "
      "data.columns.prompt=FIELD",
      row.describe_fields()));
}

bool is_conversation(const Row& row, const std::string& field) {
  return field == "prompt" ? holds_messages(row, field) : is_conversation_field(field);
}

Conversation read_conversation(const Row& row, const std::string& field, const PromptRules& rules) {
  Messages messages;
  if (field == "instruction") {
    messages = alpaca_turns(row);
  } else if (is_conversation(row, field)) {
    messages = read_messages(row, field, rules.encoding);
  } else {
    messages.push_back(make_message("user", row.text(field)));
  }
  if (messages.back()["role"] == "assistant") messages.pop_back();
  if (messages.empty()) row.fail("the conversation has nothing to answer; start it with a user's message");
  Conversation conversation = make_conversation(row, rules.encoding, std::move(messages));
  if (rules.system && conversation.messages.front()["role"] != "system")
    conversation.messages.insert(conversation.messages.begin(), make_message("system", *rules.system));
  return conversation;
}

Prompt encode_row(const std::string& file, const RawRow& raw, const Columns& columns,
                  const PromptRules& rules) {
  Row row(file, raw, columns);
  const EncodingRules& encoding = rules.encoding;
  const std::string field = prompt_field(row);
  if (field != "input_ids" && field != "text") {
    const bool is_plain = encoding.chat_template == nullptr && field == "prompt";
    add_context(row,
                {.format = is_plain ? RowFormat::kCompletion : RowFormat::kChat,
                 .fields = {field},
                 .optional_fields = {"system", "input"}},
                encoding);
  }
  Prompt prompt{.place = describe_place(file, raw.line, raw.item)};
  if (field == "input_ids") {
    prompt.ids = row.ids(field, encoding.vocabulary, std::nullopt);
  } else if (encoding.chat_template != nullptr && (!rules.keeps_text || is_conversation(row, field))) {
    prompt.ids = tokenize_question(row, encoding, read_conversation(row, field, rules));
    prompt.is_chat = true;
  } else if (is_conversation(row, field)) {
    row.fail(
        "the row is a conversation, which takes a chat template; leave out --raw, or if the model has none, "
        "set tokenizer.chat_template to a file or to a name such as chatml");
  } else {
    if (rules.text_is_instruction) row.set("instruction", row.text(field));
    const bool is_instruction = field == "instruction" || rules.text_is_instruction;
    prompt.ids = tokenize_opening(row, encoding, is_instruction ? alpaca_prompt(row) : row.text(field));
  }
  if (prompt.ids.empty()) row.fail("the prompt has no tokens; give it some text");
  return prompt;
}

}  // namespace

Prompt encode_prompt(const std::string& text, const std::string& place, const PromptRules& rules) {
  if (find_invalid_utf8(text))
    throw InputError("{}: the text is not UTF-8; check the terminal's encoding", place);
  return encode_row(place, {.json = R"({"text":)" + json_string(text) + "}"}, {}, rules);
}

std::vector<Prompt> read_prompts(const std::string& path, const Columns& columns, const PromptRules& rules) {
  const DataFile file(path, columns, RowFormat::kText);
  if (const std::string warning = file.warning(); !warning.empty()) log::warn("{}", warning);
  std::vector<Prompt> prompts;
  const std::unique_ptr<RowStream> rows = file.open();
  while (const std::optional<RawRow> raw = rows->next())
    prompts.push_back(encode_row(path, *raw, columns, rules));
  if (prompts.empty()) throw InputError("{}: it holds no prompts; write one on each line", path);
  log::info("{}: {} prompt{}, read as {}", path, prompts.size(), prompts.size() == 1 ? "" : "s",
            file.description());
  return prompts;
}

}  // namespace peftrun
