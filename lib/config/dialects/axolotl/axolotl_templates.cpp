#include "config/dialects/axolotl/axolotl_templates.hpp"

#include <fmt/format.h>

namespace peftrun::config {
namespace {

// A template of plain turns, from Jinja expressions. `text` is a message's content.
std::string turns(const char* start, const char* system, const char* user, const char* answer,
                  const char* prompt) {
  return fmt::format(
      "{{{{ {} }}}}{{% for turn in messages %}}{{% set text = turn.content %}}"
      "{{% if turn.role == 'user' %}}{{{{ {} }}}}{{% elif turn.role == 'assistant' %}}{{{{ {} }}}}"
      "{{% elif turn.role == 'system' %}}{{{{ {} }}}}"
      "{{% else %}}{{{{ raise_exception('this template has no role ' ~ turn.role) }}}}{{% endif %}}"
      "{{% endfor %}}{{{{ {} if add_generation_prompt }}}}",
      start, user, answer, system, prompt);
}

std::string phi(const char* start) {
  return turns(start, R"('<|system|>\n' ~ text ~ '<|end|>\n')", R"('<|user|>\n' ~ text ~ '<|end|>\n')",
               R"('<|assistant|>\n' ~ text ~ '<|end|>\n')", R"('<|assistant|>\n')");
}

// It has no system turn, so that text opens the first question.
std::string mistral(const char* open, const char* close, const char* answer) {
  const std::string user = fmt::format(
      R"('{}' ~ (messages[0].content ~ '\n\n' if loop.index == 2 and messages[0].role == 'system') ~ text ~ '{}')",
      open, close);
  return turns("bos_token", "'' if loop.first else raise_exception('a system message must come first')",
               user.c_str(), answer, "''");
}

std::string cohere() {
  const auto turn = [](const char* role, const char* text) {
    return fmt::format("'<|START_OF_TURN_TOKEN|><|{}_TOKEN|>' ~ {} ~ '<|END_OF_TURN_TOKEN|>'", role, text);
  };
  return turns("bos_token", turn("SYSTEM", "text").c_str(), turn("USER", "text | trim").c_str(),
               turn("CHATBOT", "text | trim").c_str(), "'<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>'");
}

// ChatML after a BOS.
std::string falcon_h1() {
  const char* turn = R"('<|im_start|>' ~ turn.role ~ '\n' ~ text ~ '<|im_end|>\n')";
  return turns("bos_token", turn, turn, turn, R"('<|im_start|>assistant\n')");
}

std::string llama4() {
  const char* turn = R"('<|header_start|>' ~ turn.role ~ '<|header_end|>\n\n' ~ )"
                     R"((text | trim if loop.first and turn.role == 'system' else text) ~ '<|eot|>')";
  return turns("bos_token", turn, turn, turn, R"('<|header_start|>assistant<|header_end|>\n\n')");
}

// `enable_thinking` puts a token in the system turn. Without it, the prompt closes an empty thought.
std::string gemma4() {
  return turns(
      R"(bos_token ~ ('<|turn>system\n<|think|>\n<turn|>\n' if enable_thinking and messages[0].role != 'system'))",
      R"('<|turn>system\n' ~ ('<|think|>\n' if enable_thinking and loop.first) ~ text | trim ~ '<turn|>\n')",
      R"('<|turn>user\n' ~ text | trim ~ '<turn|>\n')", R"('<|turn>model\n' ~ text | trim ~ '<turn|>\n')",
      R"(('<|turn>model\n' ~ ('' if enable_thinking else '<|channel>thought\n<channel|>')))");
}

// ChatML in which the last answer alone has a block of reasoning, even if that is empty.
std::string qwen3_5() {
  const char* answer =
      R"('<|im_start|>assistant\n' ~ ('<think>\n' ~ )"
      R"((turn.reasoning_content or text.split('</think>')[:-1][:1] | join).split('<think>')[-1].strip('\n') ~ )"
      R"('\n</think>\n\n' if loop.last) ~ )"
      R"((text.split('</think>')[-1].lstrip('\n') if loop.last or '</think>' in text else text) ~ '<|im_end|>\n')";
  return turns("''", R"('<|im_start|>system\n' ~ text ~ '<|im_end|>\n')",
               R"('<|im_start|>user\n' ~ text ~ '<|im_end|>\n')", answer,
               R"(('<|im_start|>assistant\n<think>\n' ~ ('\n</think>\n\n' if enable_thinking is false)))");
}

// tokenizer.chat_template for each of axolotl's names.
const std::map<std::string, std::string>& named_templates() {
  static const std::map<std::string, std::string> templates{
      {"chatml", "chatml"},
      {"llama3", "llama3"},
      {"gemma", "gemma"},
      {"mistral_v2v3", "mistral"},
      {"mistral_v1", mistral(" [INST] ", " [/INST]", "' ' ~ text + eos_token")},
      {"mistral_v3_tekken", mistral("[INST]", "[/INST]", "text + eos_token")},
      {"phi_3", phi("bos_token")},
      {"phi_35", phi("''")},
      {"alpaca", turns("bos_token", "text", R"(('' if loop.first else '\n\n') ~ '### Instruction:\n' ~ text)",
                       R"('\n\n### Response:\n' ~ text + eos_token)", R"('\n\n### Response:\n')")},
      {"cohere", cohere()},
      // These names stand for the template that the model's maker ships. The fallback is for a base model.
      {"qwen_25", "default or chatml"},
      {"qwen3", "default or chatml"},
      {"falcon_h1", "default or " + falcon_h1()},
      {"llama4", "default or " + llama4()},
      {"gemma3", "default or gemma"},
      {"qwen3_5", "default or " + qwen3_5()},
      {"gemma4", "default or " + gemma4()},
      {"gemma4_unified", "default or " + gemma4()}};
  return templates;
}

std::string template_named(const Value& given, Translation& out) {
  constexpr std::string_view kFallback = "tokenizer_default_fallback_";
  const bool is_fallback = given.text().starts_with(kFallback);
  const auto found = named_templates().find(given.text().substr(is_fallback ? kFallback.size() : 0));
  if (found == named_templates().end())
    refuse(given, "give tokenizer_default, chatml or llama3, or the template itself as chat_template_jinja");
  const std::string& choice = found->second;
  if (!choice.starts_with("default or ")) return (is_fallback ? "default or " : "") + choice;
  const std::string notice =
      fmt::format("the chat template {} is taken to be the tokenizer's own", found->first);
  if (!is_fallback && std::ranges::count(out.notices, notice) == 0) out.notices.push_back(notice);
  return choice;
}

}  // namespace

AxolotlTemplates::AxolotlTemplates(Keys& keys, bool is_tekken, Translation& out)
    : out_(out), is_tekken_(is_tekken), files_(is_tekken ? std::nullopt : read(keys)) {
  if (is_tekken) keys.pass_over("chat_template conversation chat_template_jinja");
  if (files_) out_.set("tokenizer.chat_template", files_->setting, files_->cause);
}

void AxolotlTemplates::read_entry(Keys& entry) {
  const Entry type = entry.peek("type");
  if (is_tekken_ || !type || !is_listed(type->node().text, "chat_template* sharegpt"))
    return entry.pass_over("chat_template conversation chat_template_jinja");
  std::optional<Choice> choice = read(entry);
  // By the time that an entry asks for the tokenizer's own template, that is the file's.
  const bool asks_tokenizer = !choice || choice->cause.text().starts_with("tokenizer_default");
  if (asks_tokenizer && files_ && !files_->setting.empty()) choice = files_;
  if (!choice && !files_ && type->text() == "sharegpt")
    refuse(*type,
           "alone it means Vicuna's prompt, so add `conversation: chatml`, or give `type: chat_template`");
  if (!choice) choice = Choice{"", *type};
  if (entries_ && entries_->setting != choice->setting) {
    choice->cause.fail(
        fmt::format("a run has one chat template, and {} asks for another; give all entries the same",
                    entries_->cause.node().place));
  }
  entries_ = choice;
  out_.set("tokenizer.chat_template", choice->setting, choice->cause);
}

std::optional<AxolotlTemplates::Choice> AxolotlTemplates::read(Keys& keys) {
  // `conversation` is the older key of ShareGPT entries.
  Entry name = keys.take("chat_template conversation");
  if (name && is_off(name->node())) name.reset();
  const bool is_text = !name || name->text() == "jinja";
  const Entry given =
      is_text ? (name ? keys.require("chat_template_jinja") : keys.take("chat_template_jinja")) : name;
  keys.pass_over("chat_template_jinja");
  if (!given) return std::nullopt;
  if (is_text) return Choice{given->text(), *given};
  return Choice{given->text() == "tokenizer_default" ? "" : template_named(*given, out_), *given};
}

}  // namespace peftrun::config
