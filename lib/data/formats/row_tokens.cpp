#include "data/formats/row_tokens.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "data/chat_setup.hpp"
#include "data/formats/chat/chat_labels.hpp"
#include "data/formats/chat/generation_form.hpp"
#include "data/formats/chat/render_checks.hpp"
#include "data/formats/row.hpp"
#include "data/formats/text_ends.hpp"
#include "text/chat/chat_template.hpp"
#include "text/chat/conversation.hpp"
#include "text/chat/reasoning.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {
namespace {

const Tokenizer& tokenizer_for(const Row& row, const EncodingRules& rules) {
  if (rules.tokenizer == nullptr) {
    row.fail(
        "the row holds text, but the model has no tokenizer.json; set tokenizer.path, or give rows of "
        "input_ids");
  }
  return *rules.tokenizer;
}

EncodedExample without_labels(const Row& row, const EncodingRules& rules, std::vector<int32_t> ids) {
  if (const int32_t highest = ids.empty() ? 0 : std::ranges::max(ids); highest >= rules.vocabulary) {
    row.fail(
        fmt::format("the tokenizer gives id {}, outside the model's vocabulary of 0 to {}; use the tokenizer "
                    "that belongs to this model",
                    highest, rules.vocabulary - 1));
  }
  const size_t count = ids.size();
  return {std::move(ids), std::vector(count, kIgnoreLabel)};
}

// Many templates print whatever role they are given, so a misspelt "assistant" would just go untrained.
void check_roles(const Conversation& conversation, const ChatTemplate& chat) {
  constexpr std::array kUsual{"user", "assistant", "system", "developer", "tool", "function", "ipython"};
  for (size_t i = 0; i < conversation.messages.size(); ++i) {
    const auto& role = conversation.messages[i]["role"].get_ref<const std::string&>();
    if (std::ranges::count(kUsual, role) > 0 || chat.mentions(role)) continue;
    throw InputError(
        "message {} has the role '{}', which the chat template does not know; use system, user, assistant or "
        "tool",
        i + 1, role);
  }
}

RenderedChat render(const Row& row, const ChatTemplate* chat, const Conversation& conversation,
                    std::span<const size_t> answers) {
  if (chat == nullptr) {
    row.fail(
        "the row is a conversation, but there is no chat template; set tokenizer.chat_template to a file, or "
        "to a name such as chatml");
  }
  try {
    RenderedChat rendered = chat->render_answers(conversation, answers);
    check_roles(conversation, *chat);  // Second, since a template's own refusal says more.
    return rendered;
  } catch (const InputError& error) {
    row.fail(error.what());
  }
}

// The answer starts at byte `answer_start`.
EncodedExample tokenize_plain(const Row& row, const EncodingRules& rules, const std::string& text,
                              size_t answer_start, bool learns_prompt) {
  const Tokenizer& tokenizer = tokenizer_for(row, rules);
  if (!tokenizer.eos_id())
    row.fail(
        "the tokenizer names no EOS token to end the row with; set eos_token in its tokenizer_config.json");

  Encoding encoding = encode_with_one_bos(tokenizer, text, answer_start);
  end_with_one_eos(encoding, *tokenizer.eos_id(), text, answer_start);
  EncodedExample encoded = without_labels(row, rules, std::move(encoding.ids));
  const std::vector<int32_t>& ids = encoded.input_ids;
  for (size_t i = 1; i < ids.size(); ++i) {
    if (learns_prompt || i + 1 == ids.size() || encoding.offsets[i].end > answer_start)
      encoded.labels[i] = ids[i];
  }
  if (rules.finds_last_exchange && answer_start > 0) {
    const std::string prompt = text.substr(0, answer_start);
    const std::string eos = tokenizer.decode(std::span(ids).last(1), /*skip_special_tokens=*/false);
    const std::string answer = text.substr(answer_start);
    encoded.last_exchange = {
        .prompt_ids = tokenize_opening(row, rules, prompt),
        .question = prompt,
        .answer = answer.substr(0, answer.size() - (answer.ends_with(eos) ? eos.size() : 0))};
  }
  return encoded;
}

std::optional<LastExchange> last_exchange_of(const Row& row, const EncodingRules& rules,
                                             Conversation conversation) {
  std::vector<OrderedJson>& messages = conversation.messages;
  while (!messages.empty() && !conversation.is_answer(messages.size() - 1)) messages.pop_back();
  if (messages.size() < 2) return std::nullopt;
  const size_t last = messages.size() - 1;
  const auto content_of = [&](size_t index) {
    const OrderedJson content = messages[index].value("content", OrderedJson());
    return content.is_string() ? content.get<std::string>() : content.dump();
  };
  LastExchange exchange{.question = content_of(last - 1), .answer = content_of(last)};
  if (messages[last].contains("tool_calls")) {  // Only the template knows how the model writes those.
    const RenderedChat rendered = render(row, rules.chat_template, conversation, std::array{last});
    std::string text;
    for (const Span span : rendered.turns[last].spans)
      text += rendered.text.substr(span.begin, span.end - span.begin);
    const Tokenizer& tokenizer = *rules.tokenizer;
    const AnswerTokens markers = answer_tokens(*rules.chat_template, tokenizer);
    std::vector<int32_t> ids = tokenizer.encode(text, /*add_special_tokens=*/false).ids;
    ids.erase(std::ranges::find_first_of(ids, markers.ends), ids.end());
    std::erase_if(ids, [&](int32_t id) { return tokenizer.is_special(id) && !markers.inner.contains(id); });
    exchange.answer = tokenizer.decode(ids, /*skip_special_tokens=*/false);
  }
  messages.pop_back();
  exchange.messages = OrderedJson(messages).dump();
  exchange.prompt_ids = tokenize_question(row, rules, conversation);
  return exchange;
}

}  // namespace

EncodedExample tokenize_text(const Row& row, const EncodingRules& rules, const std::string& text,
                             size_t trained_start) {
  return tokenize_plain(row, rules, text, trained_start, trained_start == 0);
}

EncodedExample tokenize_completion(const Row& row, const EncodingRules& rules, const std::string& prompt,
                                   const std::string& completion) {
  const std::string answer =
      rules.reasoning == Reasoning::kDrop ? text::without_reasoning(completion) : completion;
  EncodedExample encoded = tokenize_plain(row, rules, prompt + answer, prompt.size(),
                                          prompt.empty() || learns_prompts(rules.train_on));
  if (answer.empty()) encoded.caution = "with an empty completion, which teaches the model to stop at once";
  return encoded;
}

EncodedExample tokenize_chat(const Row& row, const EncodingRules& rules, const Conversation& conversation,
                             TrainOn train_on, size_t first_answer) {
  const Tokenizer& tokenizer = tokenizer_for(row, rules);
  const ChatLabels labels(conversation, rules, train_on, first_answer);
  RenderedChat rendered = render(row, rules.chat_template, conversation, labels.answers());
  make_generation_form(rendered, tokenizer);
  const std::string_view caution = check_render(row, rules, conversation, rendered, labels.is_trained());
  Encoding encoding = tokenizer.encode(rendered.text, /*add_special_tokens=*/false);
  if (encoding.ids.empty()) row.fail("the chat template gives no text for the row; check the template");
  EncodedExample encoded = without_labels(row, rules, std::move(encoding.ids));
  encoded.caution = caution;
  labels.label(row, rendered, encoding.offsets, encoded);
  if (rules.finds_last_exchange) encoded.last_exchange = last_exchange_of(row, rules, conversation);
  return encoded;
}

std::vector<int32_t> tokenize_opening(const Row& row, const EncodingRules& rules, const std::string& text) {
  const Tokenizer& tokenizer = tokenizer_for(row, rules);
  auto [ids, offsets] = encode_with_one_bos(tokenizer, text, 0);
  if (ids.size() > 1 && ids.back() == tokenizer.eos_id() && offsets.back().end == 0) ids.pop_back();
  if (ids.empty() && tokenizer.bos_id()) ids.push_back(*tokenizer.bos_id());
  return without_labels(row, rules, std::move(ids)).input_ids;
}

std::vector<int32_t> tokenize_question(const Row& row, const EncodingRules& rules,
                                       const Conversation& conversation) {
  std::string text;
  try {
    text = rules.chat_template->render(conversation, /*add_generation_prompt=*/true);
    check_roles(conversation, *rules.chat_template);
  } catch (const InputError& error) {
    row.fail(error.what());
  }
  Encoding encoding = tokenizer_for(row, rules).encode(text, /*add_special_tokens=*/false);
  return without_labels(row, rules, std::move(encoding.ids)).input_ids;
}

}  // namespace peftrun
