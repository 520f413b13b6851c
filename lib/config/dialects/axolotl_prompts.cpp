#include "config/dialects/axolotl_prompts.hpp"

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
  if (!is_listed(kind, "alpaca gpteacher oasst") ||
      !(style_name.empty() || is_listed(style_name, ":instruct :chat :chatml")))
    refuse(type, "give alpaca, chat_template or completion, or spell the prompt out in a map with `format`");
  const Style& style = style_name == ":chat" ? kChat : (style_name == ":chatml" ? kChatMl : kInstruct);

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
  const std::string system =
      fmt::format("{} | default({})", field("system"), quoted_text(type.text_or("system_prompt", "")));
  const Fields turn{{"instruction", field("instruction")}, {"input", field("input")}};
  const std::string prompt =
      if_else(system, take_format(type, "system_format", "{system}", {{"system", system}})) +
      if_else(turn.at("input"), take_format(type, "format", "{instruction} {input} ", turn),
              take_format(type, "no_input_format", "{instruction} ", {*turn.find("instruction")}));
  const std::string completion = printed(field("output"));
  type.pass_over("field");
  type.finish();
  return composed("completion", {{"prompt", prompt}, {"completion", completion}});
}

// How an entry's messages spell their properties and roles.
class MessageSpelling {
 public:
  explicit MessageSpelling(Keys& entry)
      : role_(entry.text_or("message_field_role", "role")),
        content_(entry.text_or("message_field_content", "content")),
        drops_system_(entry.flag("drop_system_message")) {
    if (const Entry given = entry.take("message_property_mappings")) {
      Keys properties = entry.inside(*given);
      role_ = properties.text_or("role", role_);
      content_ = properties.text_or("content", content_);
      properties.finish();
    }
    const Entry roles = entry.take("roles");
    if (!roles) return;
    entry.inside(*roles);  // Refuses anything but a map.
    for (const Node& target : roles->node().children) {
      // The older ShareGPT entries speak of input and output.
      const std::string ours =
          target.name == "input" ? "user" : (target.name == "output" ? "assistant" : target.name);
      for (const std::string& theirs : texts_of(roles->child(target, ""))) {
        if (theirs != ours && !is_listed(fmt::format("{}:{}", theirs, ours), "human:user gpt:assistant"))
          roles_[theirs] = ours;
      }
    }
  }

  // Rows of OpenAI's or ShareGPT's form are read as they are.
  bool is_usual() const {
    return roles_.empty() && !drops_system_ && is_listed(role_ + ":" + content_, "role:content from:value");
  }

  // A template that gives the field's messages as JSON in the usual spelling. Text stays as it is.
  std::string respelled(const std::string& field) const {
    const std::string given = row_field(field) + (field == "messages" ? " | default(conversations)" : "");
    const std::string spelled = fmt::format("(turn[{}] or turn['from'])", quoted_text(role_));
    const std::string role = fmt::format("{0}.get({1}, {1})", roles_.dump(), spelled);
    const std::string message = fmt::format(
        "dict(turn | items | rejectattr(0, 'eq', {}), role={}, content=turn[{}] | default(turn.value)) | "
        "tojson",
        quoted_text(role_), role, quoted_text(content_));
    const std::string list =
        fmt::format("[{{% for turn in ([given] if given is mapping else given){} %}}{}{}{{% endfor %}}]",
                    drops_system_ ? " if " + role + " != 'system'" : "", printed(message),
                    printed("'' if loop.last else ','"));
    return fmt::format("{{% set given = {} %}}{}", given,
                       if_else("given is string or not given", printed("given"), list));
  }

 private:
  std::string role_;
  std::string content_;
  bool drops_system_;
  Json roles_ = Json::object();
};

// `columns` gives the file's name for each of our fields that holds messages.
OrderedJson chat_rows(Keys& entry, Fields columns) {
  const MessageSpelling spelling(entry);
  const std::string tools = entry.text_or("field_tools", "tools");
  if (spelling.is_usual()) {
    if (tools != "tools") columns["tools"] = tools;
    return {{"format", "chat"}, {"columns", columns}};
  }
  for (auto& [field, name] : columns) name = spelling.respelled(name);
  columns["tools"] = if_else(
      row_field(tools), printed(fmt::format("{0} if {0} is string else {0} | tojson", row_field(tools))));
  return composed("chat", columns);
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
  return chat_rows(
      entry,
      {{"messages", entry.text_or("field_messages", name == "sharegpt" ? "conversations" : "messages")}});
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
  Fields columns{{"chosen", entry.text_or("field_chosen", "chosen")},
                 {"rejected", entry.text_or("field_rejected", "rejected")}};
  if (!name.ends_with("argilla_chat")) columns["prompt"] = entry.text_or("field_messages", "messages");
  return chat_rows(entry, std::move(columns));
}

}  // namespace peftrun::config
