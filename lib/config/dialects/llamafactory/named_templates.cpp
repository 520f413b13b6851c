#include "config/dialects/llamafactory/named_templates.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "config/dialects/llamafactory/template_source.hpp"

namespace peftrun::config {
namespace {

constexpr TurnFormats kChatMlTurns{.system = "<|im_start|>system\n{text}<|im_end|>\n",
                                   .question = "<|im_start|>user\n{text}<|im_end|>\n",
                                   .header = "<|im_start|>assistant\n",
                                   .answer = "{text}<|im_end|>\n"};
constexpr TurnFormats kLlama3Turns{.start = "{bos}",
                                   .system = "<|start_header_id|>system<|end_header_id|>\n\n{text}<|eot_id|>",
                                   .question = "<|start_header_id|>user<|end_header_id|>\n\n{text}<|eot_id|>",
                                   .header = "<|start_header_id|>assistant<|end_header_id|>\n\n",
                                   .answer = "{text}<|eot_id|>"};
constexpr TurnFormats kGemmaTurns{.start = "{bos}",
                                  .system = "{text}\n\n",
                                  .question = "<start_of_turn>user\n{text}<end_of_turn>\n",
                                  .header = "<start_of_turn>model\n",
                                  .answer = "{text}<end_of_turn>\n",
                                  .system_opens_question = true};
constexpr TurnFormats kGemma4Turns{.start = "{bos}",
                                   .system = "<|turn>system\n<|think|>{text}<turn|>\n",
                                   .question = "<|turn>user\n{text}<turn|>\n",
                                   .header = "<|turn>model\n",
                                   .answer = "{text}<turn|>\n"};
constexpr TurnFormats kGraniteTurns{.system = "<|start_of_role|>system<|end_of_role|>{text}<|end_of_text|>\n",
                                    .question = "<|start_of_role|>user<|end_of_role|>{text}<|end_of_text|>\n",
                                    .header = "<|start_of_role|>assistant<|end_of_role|>",
                                    .answer = "{text}<|end_of_text|>\n"};
constexpr TurnFormats kDeepSeekTurns{
    .start = "{bos}", .question = "<｜User｜>{text}", .header = "<｜Assistant｜>"};
constexpr TurnFormats kCohereTurns{
    .start = "{bos}",
    .system = "<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>{text}<|END_OF_TURN_TOKEN|>",
    .question = "<|START_OF_TURN_TOKEN|><|USER_TOKEN|>{text}<|END_OF_TURN_TOKEN|>",
    .header = "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>"};

constexpr ThoughtTags kThinkTags{"<think>\n", "\n</think>\n\n"};
constexpr const char* kImEnd = "<|im_end|>";
constexpr const char* kHelpful = "You are a helpful assistant.";

struct NamedTemplate {
  std::string_view names;
  FactoryTemplate format;
  std::string_view eos;  // Replaces the tokenizer's.
};

constexpr auto kNamedTemplates = std::to_array<NamedTemplate>({
    {"chatml", {kChatMlTurns}, kImEnd},
    {"yi smollm", {kChatMlTurns}},
    {"smollm2", {kChatMlTurns, "You are a helpful AI assistant named SmolLM, trained by Hugging Face."}},
    {"qwen",
     {.turns = kChatMlTurns,
      .default_system = "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.",
      .has_qwen_tools = true},
     kImEnd},
    {"qwen2_vl", {.turns = kChatMlTurns, .default_system = kHelpful, .has_qwen_tools = true}, kImEnd},
    {"qwen3 qwen3_vl", {.turns = kChatMlTurns, .thought = kThinkTags, .has_qwen_tools = true}, kImEnd},
    {"qwen3_nothink qwen3_vl_nothink", {.turns = kChatMlTurns, .has_qwen_tools = true}, kImEnd},
    {"qwen3_5 qwen3_6", {.turns = kChatMlTurns, .thought = kThinkTags}, kImEnd},
    {"qwen3_5_nothink", {kChatMlTurns}, kImEnd},
    {"llama2",
     {{.system = "<<SYS>>\n{text}\n<</SYS>>\n\n",
       .question = "{bos}[INST] {text} [/INST]",
       .system_opens_question = true}}},
    {"llama3", {kLlama3Turns}, "<|eot_id|>"},
    {"gemma gemma3", {kGemmaTurns}, "<end_of_turn>"},
    {"gemma4 gemma4n", {kGemma4Turns, kHelpful, {"<|channel>thought\n", "<channel|>"}}, "<turn|>"},
    {"mistral",
     {{.start = "{bos}",
       .system = "{text}\n\n",
       .question = "[INST] {text}[/INST]",
       .answer = " {text}{eos}",
       .system_opens_question = true}}},
    {"ministral ministral3",
     {{.start = "{bos}",
       .system = "{text}\n\n",
       .question = "[INST]{text}[/INST]",
       .system_opens_question = true}}},
    {"mistral_small",
     {{.start = "{bos}",
       .system = "[SYSTEM_PROMPT]{text}[/SYSTEM_PROMPT]",
       .question = "[INST]{text}[/INST]"}}},
    {"phi",
     {{.system = "<|system|>\n{text}<|end|>\n",
       .question = "<|user|>\n{text}<|end|>\n",
       .header = "<|assistant|>\n",
       .answer = "{text}<|end|>\n"}},
     "<|end|>"},
    {"phi4",
     {{.system = "<|im_start|>system<|im_sep|>{text}<|im_end|>",
       .question = "<|im_start|>user<|im_sep|>{text}<|im_end|>",
       .header = "<|im_start|>assistant<|im_sep|>",
       .answer = "{text}<|im_end|>"}},
     kImEnd},
    {"phi4_mini",
     {{.system = "<|system|>{text}<|end|>",
       .question = "<|user|>{text}<|end|>",
       .header = "<|assistant|>",
       .answer = "{text}<|end|>"}},
     "<|end|>"},
    {"granite3", {kGraniteTurns}},
    {"granite4", {kGraniteTurns, "You are Granite, developed by IBM. You are a helpful AI assistant."}},
    {"deepseek3", {kDeepSeekTurns}},
    {"deepseekr1", {.turns = kDeepSeekTurns, .thought = kThinkTags}},
    {"cohere", {kCohereTurns}},
    {"olmo", {{.start = "{eos}", .question = "<|user|>\n{text}", .header = "<|assistant|>\n"}}},
    {"zephyr",
     {{.system = "<|system|>\n{text}{eos}", .question = "<|user|>\n{text}{eos}", .header = "<|assistant|>\n"},
      "You are Zephyr, a helpful assistant."}},
    {"alpaca",
     {{.question = "### Instruction:\n{text}\n\n", .header = "### Response:\n", .answer = "{text}{eos}\n\n"},
      "Below is an instruction that describes a task. Write a response that appropriately completes the "
      "request.\n\n"}},
    {"default",
     {{.system = "System: {text}{eos}\n",
       .question = "Human: {text}{eos}\n",
       .header = "Assistant:",
       .answer = "{text}{eos}\n"}}},
    {"empty", {{.answer = "{text}"}}},
});

// These train an EOS token where the text has another token, which no chat template can express.
constexpr std::string_view kOwnTemplateNames = "gemma2 glm4 glm4_moe glmz1 gpt_oss";

const NamedTemplate* find_named_template(std::string_view name) {
  const auto* const found = std::ranges::find_if(
      kNamedTemplates, [&](const NamedTemplate& each) { return is_listed(name, each.names); });
  return found == kNamedTemplates.end() ? nullptr : found;
}

ThoughtRules read_thought_rules(Keys& keys, Stage stage, Translation& out) {
  const Entry thinks = keys.take("enable_thinking");
  const bool preserves = keys.flag("preserve_thinking");
  const bool is_last_only =
      stage == Stage::kDpo || stage == Stage::kKto || (keys.flag("mask_history") && !preserves);
  const bool is_dropped = thinks && !read_as(boolean(), *thinks);
  if (is_dropped) out.set("data.reasoning", "drop", *thinks);
  // Null leaves the choice to each answer.
  return {.trains_empty = !is_dropped && !keys.peek_null("enable_thinking"),
          .fills_history = !is_last_only,
          .cuts_history = is_last_only && !preserves};
}

void use_own_template(Keys& keys, const Entry& name, Translation& out) {
  if (const Entry system = keys.take("default_system"))
    refuse(*system, "put it in the rows, or give a template that peftrun has in LlamaFactory's form");
  out.set_default("tokenizer.chat_template",
                  "default or " + template_source("empty", find_named_template("empty")->format, {}));
  out.notices.push_back(
      fmt::format("chats take the tokenizer's own template, and not {}, so their tokens may differ; check "
                  "`peftrun preview`",
                  name ? "LlamaFactory's " + name->text() : "the one that LlamaFactory derives from it"));
}

void use_named_template(Keys& keys, const Value& name, FactoryTemplate format, Stage stage,
                        Translation& out) {
  const std::string system = keys.text_or("default_system", std::string(format.default_system));
  format.default_system = keys.peek_blank("default_system") ? std::string_view() : system;
  const ThoughtRules rules =
      format.thought.open.empty() ? ThoughtRules() : read_thought_rules(keys, stage, out);
  out.set("tokenizer.chat_template", template_source(name.text(), format, rules), name);
  out.notices.push_back(fmt::format(
      "the adapter is saved with the template {}; pass tokenizer.chat_template= to train and save the "
      "tokenizer's own",
      name.text()));
}

}  // namespace

void translate_factory_template(Keys& keys, Stage stage, Translation& out) {
  const Entry name = keys.take("template");
  const NamedTemplate* const named = name ? find_named_template(name->text()) : nullptr;
  if (name && named == nullptr && !is_listed(name->text(), kOwnTemplateNames))
    refuse(*name, "remove it to use the tokenizer's own template, or give one that docs/switching.md lists");
  if (named != nullptr && !named->eos.empty()) {
    const bool ends_documents = stage == Stage::kPretraining && name->text() == "llama3";
    out.set("tokenizer.eos_token", ends_documents ? "<|end_of_text|>" : named->eos, *name);
  }
  if (stage != Stage::kPretraining) {
    if (const Entry tools = keys.take("tool_format")) refuse(*tools, "remove it to use the template's own");
    named != nullptr ? use_named_template(keys, *name, named->format, stage, out)
                     : use_own_template(keys, name, out);
  }
  keys.pass_over("default_system enable_thinking preserve_thinking tool_format");
}

}  // namespace peftrun::config
