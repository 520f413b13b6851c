#include "config/dialects/axolotl/axolotl_prompts.hpp"

#include "config/dialects/axolotl/axolotl_chats.hpp"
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

// The question in a markup, after any `system` field.
std::string marked_up_question(const Style& style, const std::string& question, bool reads_system = true) {
  const Fields fields{{"system", "system"}, {"instruction", question}};
  return (reads_system ? if_else("system", from_python_format(style.system, fields)) : "") +
         from_python_format(style.without_input, fields);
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
  Fields templates{{"prompt", marked_up_question(style, questions.at(kind), kind != ".argilla_chat")}};
  for (const std::string side : {"chosen", "rejected"}) {
    std::string answer = side;
    if (is_listed(kind, ".argilla_chat .ultra")) answer += "[1].content";
    if (is_listed(kind, ".default .argilla")) answer += fmt::format(" | default({}_response)", side);
    templates[side] = printed(answer) + (markup == "chatml" ? "<|im_end|>" : "<|eot_id|>");
  }
  return composed("preference", templates);
}

// The same for KTO.
OrderedJson marked_up_answers(const Value& type) {
  const std::string& name = type.text();
  const std::string markup = name.substr(0, name.find('.'));
  const std::string kind = name.substr(markup.size());
  const Fields questions{
      {".argilla", "instruction"}, {".intel", "question"}, {".prompt_pairs", "prompt"}, {".ultra", "prompt"}};
  if (!is_listed(markup, "chatml llama3") || !(questions.contains(kind) || kind == ".argilla_chat"))
    refuse(type,
           "give a map with field_prompt, field_completion and field_label, or one of the chatml and llama3 "
           "types");
  const bool is_chatml = markup == "chatml";
  const std::string end = is_chatml ? "<|im_end|>" : "<|eot_id|>";
  Fields templates{{"label", printed("label")}};
  if (questions.contains(kind)) {
    templates["prompt"] = marked_up_question(is_chatml ? kChatMl : kLlama3, questions.at(kind));
    templates["completion"] = printed("completion") + end;
  } else {
    const auto header = [&](const std::string& role) {
      return from_python_format(
          is_chatml ? "<|im_start|>{role}\n" : "<|start_header_id|>{role}<|end_header_id|>\n\n",
          {{"role", role}});
    };
    templates["prompt"] = "{% for turn in completion[:-1] %}" + header("turn.role") +
                          printed("turn.content") + printed(quoted_text(end + (is_chatml ? "\n" : ""))) +
                          "{% endfor %}" + header("'assistant'");
    templates["completion"] = printed("completion[-1].content") + end;
  }
  return composed("completion", templates);
}

// `parts` are the fields that may each have a format string.
Fields user_defined_parts(Keys& keys, std::initializer_list<const char*> parts) {
  Fields templates;
  for (const std::string part : parts) {
    const std::string name = keys.text_or("field_" + part, part);
    Fields fields{{part, row_field(name)}, {name, row_field(name)}};
    if (part == "prompt")
      fields["system"] = row_field(keys.text_or("field_system", "system")) + " | default('')";
    templates[part] = take_format(keys, (part + "_format").c_str(), "{" + part + "}", fields);
  }
  return templates;
}

OrderedJson user_defined_pairs(Keys& keys) {
  return composed("preference", user_defined_parts(keys, {"prompt", "chosen", "rejected"}));
}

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

OrderedJson axolotl_kto_rows(Keys& entry) {
  const Entry type = entry.take("type");
  if (!type) return {{"format", "auto"}};
  if (!type->node().is_map()) return marked_up_answers(*type);
  Keys keys = entry.inside(*type);
  Fields templates = user_defined_parts(keys, {"prompt", "completion"});
  templates["label"] = printed(row_field(keys.text_or("field_label", "label")));
  keys.finish();
  return composed("completion", templates);
}

OrderedJson axolotl_orpo_rows(Keys& entry) {
  const Entry type = entry.take("type");
  if (!type) return {{"format", "preference"}};
  if (type->node().text != "chat_template.argilla")
    refuse(*type, "give chat_template.argilla, or remove it for rows with prompt, chosen and rejected");
  return axolotl_argilla_pairs(entry);
}

// It goes by DPO's types, and keeps only their prompts.
OrderedJson axolotl_grpo_rows(Keys& entry) {
  const Entry type = entry.peek("type");
  if (type && !type->node().is_map() &&
      !is_listed(type->text(), "passthrough.default user_defined.default chat_template* chatml.* llama3.*")) {
    refuse(*type,
           "it runs no Python, so remove it; for rows without a `prompt`, give a map such as {field_prompt: "
           "question}, or pass data.train.columns.prompt=FIELD data.train.format=chat to make a user's "
           "message of one");
  }
  OrderedJson rows = axolotl_dpo_rows(entry);
  if (rows["format"] == "preference") rows["format"] = "completion";
  if (rows.contains("compose")) {
    rows["compose"] = OrderedJson{{"prompt", rows["compose"]["prompt"]}};
  } else {
    rows["columns"] = {{"prompt", "prompt"}};
  }
  return rows;
}

}  // namespace

OrderedJson axolotl_rows(Keys& entry, Trainer trainer) {
  if (trainer == Trainer::kSft) return axolotl_sft_rows(entry);
  if (trainer == Trainer::kKto) return axolotl_kto_rows(entry);
  if (trainer == Trainer::kOrpo) return axolotl_orpo_rows(entry);
  return trainer == Trainer::kGrpo ? axolotl_grpo_rows(entry) : axolotl_dpo_rows(entry);
}

}  // namespace peftrun::config
