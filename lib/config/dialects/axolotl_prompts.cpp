#include "config/dialects/axolotl_prompts.hpp"

#include "config/dialects/axolotl_chats.hpp"
#include "config/dialects/compose_text.hpp"
#include "core/error.hpp"

namespace peftrun::config {
namespace {

using Fields = std::map<std::string, std::string>;

// A prompt's parts, as axolotl's format strings.
struct Style {
  const char* system;
  const char* with_input;
  const char* without_input;
};

constexpr Style kInstruct{"{system}\n\n",
                          "### Instruction:\n{instruction}\n\n### Input:\n{input}\n\n### Response:\n",
                          "### Instruction:\n{instruction}\n\n### Response:\n"};
constexpr Style kChat{"SYSTEM: {system}\n",
                      "USER: {instruction}\n{input}\nASSISTANT:", "USER: {instruction}\nASSISTANT:"};
constexpr Style kChatMl{"<|im_start|>system\n{system}<|im_end|>\n",
                        "<|im_start|>user\n{instruction}\n{input}<|im_end|>\n<|im_start|>assistant\n",
                        "<|im_start|>user\n{instruction}<|im_end|>\n<|im_start|>assistant\n"};
constexpr Style kPhi{"<|system|>\n{system}<|end|>\n", "<|user|>\n{instruction}<|end|>{input}<|assistant|>",
                     "<|user|>\n{instruction}<|end|>\n<|assistant|>\n"};
constexpr Style kLlama3{"<|start_header_id|>system<|end_header_id|>\n\n{system}<|eot_id|>", "",
                        "<|start_header_id|>user<|end_header_id|>\n\n{instruction}<|eot_id|>"
                        "<|start_header_id|>assistant<|end_header_id|>\n\n"};

OrderedJson composed(const char* format, const Fields& templates) {
  return {{"format", format}, {"compose", templates}};
}

// The format string that the entry gives under `key`, else `fallback`.
std::string take_format(Keys& keys, const char* key, const std::string& fallback, const Fields& fields) {
  const Entry given = keys.take(key);
  if (!given) return from_python_format(fallback, fields);
  const std::string& format = given->text();
  try {
    return from_python_format(format, fields);
  } catch (const InputError& error) {
    given->fail(error.what());
  }
}

// "alpaca", "gpteacher" or "oasst", and after a colon the style.
OrderedJson alpaca_rows(const Value& type) {
  const std::string& name = type.text();
  const std::string kind = name.substr(0, name.find(':'));
  const std::string style_name = name.substr(kind.size());
  const std::map<std::string, Style> styles{
      {"", kInstruct}, {":instruct", kInstruct}, {":chat", kChat}, {":chatml", kChatMl}, {":phi", kPhi}};
  if (!is_listed(kind, "alpaca gpteacher oasst") || !styles.contains(style_name))
    refuse(type, "give alpaca, chat_template or completion, or spell the prompt out in a map with `format`");
  const Style& style = styles.at(style_name);

  const auto prompt = [&](const char* turn, std::string_view about_input) {
    const std::string preamble = fmt::format(
        "Below is an instruction that describes a task{}. Write a response that appropriately completes the "
        "request.",
        about_input);
    return from_python_format(std::string(style.system) + turn,
                              {{"system", quoted_text(preamble)},
                               {"instruction", kind == "oasst" ? "INSTRUCTION" : "instruction"},
                               {"input", "input"}});
  };
  const std::string without_input = prompt(style.without_input, "");
  if (kind == "oasst")
    return composed("completion", {{"prompt", without_input}, {"completion", printed("RESPONSE")}});
  const std::string with_input =
      prompt(style.with_input, ", paired with an input that provides further context");
  return composed("completion", {{"prompt", if_else("input", with_input, without_input)},
                                 {"completion", printed(kind == "alpaca" ? "output" : "response")}});
}

OrderedJson user_defined_rows(Keys type) {
  const auto field = [&](const char* name) {
    return row_field(type.text_or(std::string("field_") + name, name));
  };
  // system_prompt stands in for a field that is absent, and not for one that is null.
  const std::string system_field = type.text_or("field_system", "system");
  const std::string system =
      fmt::format("{} | default('' if {} in null_fields else {})", row_field(system_field),
                  quoted_text(system_field), quoted_text(type.text_or("system_prompt", "")));
  const Fields turn{{"instruction", field("instruction")}, {"input", field("input")}};
  const char* system_format = type.peek_blank("system_format") ? "" : "{system}";
  const std::string prompt =
      if_else(system, take_format(type, "system_format", system_format, {{"system", system}})) +
      if_else(turn.at("input"), take_format(type, "format", "{instruction} {input} ", turn),
              take_format(type, "no_input_format", "{instruction} ", {*turn.find("instruction")}));
  const std::string completion = printed(field("output"));
  type.pass_over("field");
  type.finish();
  return composed("completion", {{"prompt", prompt}, {"completion", completion}});
}

// "chatml.intel" and its kin: a fixed markup around one data set's fields.
OrderedJson marked_up_pairs(const Value& type) {
  const std::string& name = type.text();
  const std::string markup = name.substr(0, name.find('.'));
  const std::string kind = name.substr(markup.size());
  const Fields questions{{".default", "prompt or input or question or instruction"},
                         {".argilla", "prompt or input or question or instruction"},
                         {".argilla_chat", "chosen[0].content"},
                         {".icr", "input"},
                         {".intel", "question"},
                         {".prompt_pairs", "prompt"},
                         {".ultra", "prompt"}};
  if (!is_listed(markup, "chatml llama3") || !questions.contains(kind))
    refuse(type, "give chat_template.default, user_defined.default, or one of the chatml and llama3 types");
  const Style& style = markup == "chatml" ? kChatMl : kLlama3;
  const Fields fields{{"system", "system"}, {"instruction", questions.at(kind)}};
  Fields templates{{"prompt", from_python_format(style.without_input, fields)}};
  if (kind != ".argilla_chat")
    templates["prompt"].insert(0, if_else("system", from_python_format(style.system, fields)));
  for (const std::string side : {"chosen", "rejected"}) {
    std::string answer = side;
    if (is_listed(kind, ".argilla_chat .ultra")) answer += "[1].content";
    if (is_listed(kind, ".default .argilla")) answer += fmt::format(" | default({}_response)", side);
    templates[side] = printed(answer) + (markup == "chatml" ? "<|im_end|>" : "<|eot_id|>");
  }
  return composed("preference", templates);
}

OrderedJson user_defined_pairs(Keys& keys) {
  Fields templates;
  for (const std::string part : {"prompt", "chosen", "rejected"}) {
    const std::string name = keys.text_or("field_" + part, part);
    Fields fields{{part, row_field(name)}, {name, row_field(name)}};
    if (part == "prompt")
      fields["system"] = row_field(keys.text_or("field_system", "system")) + " | default('')";
    templates[part] = take_format(keys, (part + "_format").c_str(), "{" + part + "}", fields);
  }
  return composed("preference", templates);
}

}  // namespace

OrderedJson axolotl_sft_rows(Keys& entry) {
  const Entry type = entry.take("type");
  if (!type) return {{"format", "tokens"}};
  if (type->node().is_map()) return user_defined_rows(entry.inside(*type));
  const std::string& name = type->text();
  if (name == "completion")
    return {{"format", "text"}, {"columns", {{"text", entry.text_or("field", "text")}}}};
  if (!is_listed(name, "chat_template sharegpt")) return alpaca_rows(*type);
  return axolotl_chat_rows(entry, name == "sharegpt" ? "conversations" : "messages");
}

OrderedJson axolotl_dpo_rows(Keys& entry) {
  const Entry type = entry.take("type");
  if (type && type->node().is_map()) {
    Keys keys = entry.inside(*type);
    OrderedJson rows = user_defined_pairs(keys);
    keys.finish();
    return rows;
  }
  if (!type || type->text() == "passthrough.default") return {{"format", "preference"}};
  const std::string& name = type->text();
  if (name == "user_defined.default") return user_defined_pairs(entry);
  if (!is_listed(name, "chat_template chat_template.default chat_template.argilla_chat"))
    return marked_up_pairs(*type);
  return axolotl_chat_pairs(entry, /*has_prompt=*/!name.ends_with("argilla_chat"));
}

}  // namespace peftrun::config
