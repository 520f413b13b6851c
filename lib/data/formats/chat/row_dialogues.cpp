#include "data/formats/chat/row_dialogues.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "data/formats/chat/message_keys.hpp"
#include "data/formats/chat/row_messages.hpp"
#include "data/formats/row.hpp"
#include "data/formats/row_tokens.hpp"
#include "text/chat/reasoning.hpp"

namespace peftrun {
namespace {

bool is_meant(const Row& row, const std::string& field) {
  return row.has(field) || row.columns().contains(field);
}

std::string text_or_nothing(const Row& row, const std::string& field) {
  return is_meant(row, field) && !row.has_null(field) ? row.text(field) : "";
}

}  // namespace

std::string first_meant(const Row& row, std::initializer_list<const char*> fields) {
  for (const char* const field : fields) {
    const auto column = row.columns().find(field);
    if (column != row.columns().end() && (column->second != field || row.has(field))) return field;
  }
  const auto* found = std::ranges::find_if(fields, [&](const char* field) { return row.has(field); });
  return found == fields.end() ? "" : *found;
}

Messages alpaca_turns(const Row& row) {
  Messages turns;
  OrderedJson history = row.has("history") ? read_json(row, "history") : OrderedJson::array();
  if (is_empty_text(history)) history = OrderedJson::array();
  for (const OrderedJson& pair : history) {
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string())
      row.fail(
          fmt::format("field {} is not a list of [question, answer]; correct it", row.describe("history")));
    turns.push_back(make_message("user", pair[0].get<std::string>()));
    turns.push_back(make_message("assistant", pair[1].get<std::string>()));
  }
  const std::string instruction = row.text("instruction");
  const std::string input = text_or_nothing(row, "input");
  turns.push_back(
      make_message("user", instruction + (instruction.empty() || input.empty() ? "" : "\n\n") + input));
  return turns;
}

std::string alpaca_prompt(const Row& row) {
  if (alpaca_turns(row).size() > 1)
    row.fail(
        fmt::format("field {} needs a chat template; set tokenizer.chat_template", row.describe("history")));
  const std::string input = text_or_nothing(row, "input");
  std::string preamble = text_or_nothing(row, "system");
  if (preamble.empty()) {
    preamble = fmt::format(
        "Below is an instruction that describes a task{}. Write a response that appropriately completes the "
        "request.",
        input.empty() ? "" : ", paired with an input that provides further context");
  }
  return fmt::format("{}\n\n### Instruction:\n{}\n\n{}### Response:\n", preamble, row.text("instruction"),
                     input.empty() ? "" : "### Input:\n" + input + "\n\n");
}

bool is_conversation_field(const std::string& field) {
  return field == "messages" || field == "conversations";
}

namespace {

struct Exchange {
  Conversation conversation;
  size_t first_answer = 0;  // Earlier messages are the prompt's.
};

// A side that has its own question stands for the prompt too, so it has to say what the prompt says.
void check_prompt_is_repeated(const Row& row, const EncodingRules& rules, const std::string& prompt,
                              const std::string& answer, const Messages& side) {
  if (is_ignored(rules, prompt) || !row.has(prompt)) return;
  const bool has_turns = is_conversation_field(prompt) || holds_messages(row, prompt);
  auto from = side.begin();
  for (const OrderedJson& turn :
       has_turns ? read_messages(row, prompt, rules) : Messages{make_message("user", row.text(prompt))}) {
    if (turn["role"] == "assistant" || !turn["content"].is_string()) continue;
    // A text prompt may be the question in a template's markup.
    from = std::find_if(from, side.end(), [&](const OrderedJson& own) {
      return holds_text(own, turn["content"].get_ref<const std::string&>()) ||
             (own["role"] == "user" && holds_text(turn, own["content"].get_ref<const std::string&>()));
    });
    if (from != side.end()) continue;
    row.fail(
        fmt::format("field {} starts with a question of its own, and lacks the text of field {}; correct the "
                    "row, or to go without that, set data.ignore: [{}]",
                    row.describe(answer), row.describe(prompt), prompt));
  }
}

// The messages of the field `prompt`, if it is named, and then those of the field `answer`.
Exchange read_exchange(const Row& row, const EncodingRules& rules, const std::string& prompt,
                       const std::string& answer) {
  const Messages side = holds_messages(row, answer) ? read_messages(row, answer, rules)
                                                    : Messages{make_message("assistant", row.text(answer))};
  const auto opening =
      std::ranges::find_if(side, [](const OrderedJson& turn) { return turn["role"] != "system"; });
  const bool has_question = opening != side.end() && (*opening)["role"] == "user";

  Messages messages;
  if (is_conversation_field(prompt) ? !has_question : !prompt.empty() && holds_messages(row, prompt)) {
    messages = read_messages(row, prompt, rules);
  } else if (!has_question && !prompt.empty()) {
    messages = prompt == "instruction" ? alpaca_turns(row) : Messages{make_message("user", row.text(prompt))};
  } else if (!prompt.empty()) {
    check_prompt_is_repeated(row, rules, prompt, answer, side);
  }
  // A side may repeat the prompt's messages, with or without its system message.
  const size_t prompt_size = messages.size();
  const auto is_same = [](const OrderedJson& a, const OrderedJson& b) { return Json(a) == Json(b); };
  const size_t skipped =
      prompt_size > 1 && messages[0]["role"] == "system" && opening == side.begin() ? 1 : 0;
  const auto unmatched = std::mismatch(messages.begin() + static_cast<int64_t>(skipped), messages.end(),
                                       side.begin(), side.end(), is_same);
  const bool repeats = unmatched.first == messages.end();
  messages.insert(messages.end(), repeats ? unmatched.second : side.begin(), side.end());

  const size_t given = messages.size();
  Conversation conversation = make_conversation(row, rules, std::move(messages));
  const size_t first_answer = prompt_size + conversation.messages.size() - given;
  return {std::move(conversation), first_answer};
}

// Where two texts without a prompt field part: after the last "Assistant:" that they share, else before the
// first word in which they differ.
size_t shared_prompt_size(std::string_view chosen, std::string_view rejected) {
  constexpr std::string_view kTurn = "Assistant:";
  const std::string_view shared(chosen.begin(), std::ranges::mismatch(chosen, rejected).in1);
  if (const size_t turn = shared.rfind(kTurn); turn != std::string_view::npos) return turn + kTurn.size();
  const auto ends_word = [&](std::string_view text) {
    return text.size() == shared.size() || text[shared.size()] == ' ' || text[shared.size()] == '\n';
  };
  if (ends_word(chosen) && ends_word(rejected)) return shared.size();
  if (const size_t space = shared.find_last_of(" \n"); space != std::string_view::npos)
    return shared[space] == ' ' ? space : space + 1;
  return shared.size();
}

[[noreturn]] void fail_for_prompt(const Row& row) {
  row.fail(fmt::format(
      "the pair has no prompt, and its sides start with none that they share: the row has {}; name "
      "the prompt's field with data.columns: {{prompt: FIELD}}",
      row.describe_fields()));
}

EncodedExample encode_text_pair(const Row& row, const EncodingRules& rules, const std::string& prompt_field) {
  const std::string prompt =
      prompt_field.empty() ? ""
                           : (prompt_field == "instruction" ? alpaca_prompt(row) : row.text(prompt_field));
  std::string chosen = row.text("chosen");
  std::string rejected = row.text("rejected");
  const auto holds_prompt = [&](const std::string& side) {
    return side.size() > prompt.size() && side.starts_with(prompt);
  };
  if (!holds_prompt(chosen) || !holds_prompt(rejected)) {
    chosen.insert(0, prompt);
    rejected.insert(0, prompt);
  }
  const size_t start = prompt_field.empty() ? shared_prompt_size(chosen, rejected) : prompt.size();
  if (prompt_field.empty() && start == 0) fail_for_prompt(row);
  for (std::string* side : {&chosen, &rejected}) {
    if (rules.reasoning == Reasoning::kDrop)
      *side = side->substr(0, start) + text::without_reasoning(side->substr(start));
  }
  EncodedExample first = tokenize_text(row, rules, chosen, start);
  return EncodedExample::pair(std::move(first), tokenize_text(row, rules, rejected, start));
}

// Up to its last answer.
Messages context_of(const Conversation& conversation) {
  Messages messages = conversation.messages;
  while (!messages.empty() && !conversation.is_answer(messages.size() - 1)) messages.pop_back();
  if (!messages.empty()) messages.pop_back();
  return messages;
}

EncodedExample tokenize_last_answer(const Row& row, const EncodingRules& rules,
                                    const Conversation& conversation, size_t first_answer) {
  const size_t last = context_of(conversation).size();
  if (conversation.is_answer(last) && conversation.losses[last].is_trained == false) {
    row.fail(fmt::format(
        "message {} is flagged as not trained, but {} last answer; remove the row, or name the flag in "
        "data.ignore",
        last + 1,
        rules.examples == ExampleKind::kPair ? "a pair is scored by each side's" : "KTO scores the"));
  }
  return tokenize_chat(row, rules, conversation, TrainOn::kLastResponse, first_answer);
}

// For a row that is one conversation, not a prompt and a completion. A label speaks of its last answer.
EncodedExample tokenize_whole_chat(const Row& row, const EncodingRules& rules,
                                   const Conversation& conversation) {
  if (rules.examples == ExampleKind::kLabelled) return tokenize_last_answer(row, rules, conversation, 0);
  return tokenize_chat(row, rules, conversation,
                       rules.train_on == TrainOn::kCompletions ? TrainOn::kAll : rules.train_on);
}

std::string prompt_field_of(const Row& row) {
  return first_meant(row, {"prompt", "instruction", "question", "conversations", "messages", "input"});
}

}  // namespace

EncodedExample encode_chat(const Row& row, const EncodingRules& rules) {
  const std::string field = first_meant(row, {"messages", "conversations"});
  Messages messages = read_messages(row, field.empty() ? "messages" : field, rules);
  // As test sets have it: the question, and its answer apart.
  if (rules.reads_answer && row.has(kAnswerField) && messages.back()["role"] == "user")
    messages.push_back(make_message("assistant", row.text(kAnswerField)));
  return tokenize_whole_chat(row, rules, make_conversation(row, rules, std::move(messages)));
}

EncodedExample encode_exchange(const Row& row, const EncodingRules& rules) {
  const bool has_prompt = is_meant(row, "prompt") || !holds_messages(row, "completion");
  const auto [conversation, first_answer] =
      read_exchange(row, rules, has_prompt ? "prompt" : "", "completion");
  const bool has_own_question =
      first_answer < conversation.messages.size() && !conversation.is_answer(first_answer);
  if (rules.examples == ExampleKind::kLabelled && has_own_question)
    return tokenize_last_answer(row, rules, conversation, first_answer);
  return tokenize_chat(row, rules, conversation, rules.train_on, first_answer);
}

EncodedExample encode_alpaca(const Row& row, const EncodingRules& rules) {
  if (rules.chat_template == nullptr) {
    if (!read_tools(row, rules).is_null())
      row.fail(
          "the row's tools need a chat template; set tokenizer.chat_template, or to go without, data.ignore: "
          "[tools]");
    const std::string prompt = alpaca_prompt(row);
    return tokenize_completion(row, rules, prompt, row.text("output"));
  }
  Messages turns = alpaca_turns(row);
  turns.push_back(make_message("assistant", row.text("output")));
  return tokenize_whole_chat(row, rules, make_conversation(row, rules, std::move(turns)));
}

EncodedExample encode_preference(const Row& row, const EncodingRules& rules) {
  const std::string prompt = prompt_field_of(row);
  const bool has_messages = is_conversation_field(prompt) ||
                            (!prompt.empty() && holds_messages(row, prompt)) ||
                            holds_messages(row, "chosen") || holds_messages(row, "rejected");
  // Only a template has a place for a system text. An instruction has the Alpaca prompt to fall back on.
  const bool has_turns =
      prompt == "instruction" ? rules.chat_template != nullptr : row.has("system") || row.has_null("system");
  if (!has_messages && !has_turns && read_tools(row, rules).is_null())
    return encode_text_pair(row, rules, prompt);
  EncodedExample pair = encode_chat_preference(row, rules);
  if (!has_messages && has_turns && prompt != "instruction" && pair.caution.empty())
    pair.caution =
        "that the template renders for their system field, unlike any text pairs without one; data.format: "
        "chat renders all";
  return pair;
}

EncodedExample encode_chat_preference(const Row& row, const EncodingRules& rules) {
  const std::string prompt = prompt_field_of(row);
  const Exchange chosen = read_exchange(row, rules, prompt, "chosen");
  const Exchange rejected = read_exchange(row, rules, prompt, "rejected");
  const Messages context = context_of(chosen.conversation);
  if (prompt.empty() && chosen.conversation.is_answer(chosen.first_answer) &&
      context.size() <= chosen.first_answer)
    fail_for_prompt(row);
  const auto encode = [&](const Exchange& side) {
    return tokenize_last_answer(row, rules, side.conversation, side.first_answer);
  };
  EncodedExample first = encode(chosen);
  EncodedExample pair = EncodedExample::pair(std::move(first), encode(rejected));
  if (pair.caution.empty() && Json(context) != Json(context_of(rejected.conversation)))
    pair.caution = "whose sides differ before their last answers, which alone are scored";
  return pair;
}

}  // namespace peftrun
