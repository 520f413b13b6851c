#include "config/dialects/llamafactory/template_source.hpp"

#include <fmt/format.h>

#include <vector>

#include "config/dialects/compose_text.hpp"
#include "core/strings.hpp"

namespace peftrun::config {
namespace {

// Qwen's models know their tools only in these words.
constexpr const char* kQwenToolList = R"({%- if tools %}
{{- '\n\n# Tools\n\nYou may call one or more functions to assist with the user query.\n\n' }}
{{- 'You are provided with function signatures within <tools></tools> XML tags:\n<tools>' }}
{%- for tool in tools %}
{{- '\n' ~ (tool if tool.type == 'function' else dict(type='function', function=tool)) | tojson }}
{%- endfor %}
{{- '\n</tools>\n\nFor each function call, return a json object with function name and arguments within ' }}
{{- '<tool_call></tool_call> XML tags:\n<tool_call>\n' }}
{{- '{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>' }}
{%- endif %})";

constexpr const char* kQwenCalls = R"({%- for entry in turn.tool_calls or [] %}
{%- set wanted = entry.function or entry %}
{{- '\n' if turn.content or not loop.first }}
{{- '<tool_call>\n' ~ dict(name=wanted.name, arguments=wanted.arguments) | tojson ~ '\n</tool_call>' }}
{%- endfor %})";

constexpr const char* kQwenResult = R"({%- elif turn.role == 'tool' %}
{{- '<|im_start|>user\n<tool_response>\n' ~ turn.content ~ '\n</tool_response><|im_end|>\n' }})";

std::string filled(std::string_view format, const std::string& text = "") {
  return from_python_format(format, {{"text", text}, {"bos", "bos_token"}, {"eos", "eos_token"}});
}

std::string tag(std::string_view statement) { return fmt::format("{{%- {} %}}", statement); }

std::string bare_tag(std::string_view spelled) {
  const size_t first = spelled.find_first_not_of('\n');
  return quoted_text(spelled.substr(first, spelled.find_last_not_of('\n') + 1 - first));
}

// The lines of a template. Each starts with a tag that strips the line break before it.
class SourceWriter {
 public:
  SourceWriter(std::string_view name, const FactoryTemplate& format, const ThoughtRules& rules)
      : name_(name), format_(format), turns_(format.turns), rules_(rules) {}

  std::string write() {
    write_opening();
    add("for turn in (messages[1:] if has_system else messages)");
    add("if turn.role == 'user'",
        filled(turns_.question, turns_.system_opens_question
                                    ? "(opening if loop.first else '') ~ turn.content"
                                    : "turn.content"));
    if (format_.has_qwen_tools) lines_.emplace_back(kQwenResult);
    add("elif turn.role == 'assistant'", filled(turns_.header));
    write_answer();
    add("else", printed("raise_exception('this template has no place for a turn of the role ' ~ turn.role)"));
    add("endif");
    add("endfor");
    add("if add_generation_prompt", filled(turns_.header) + (rules_.trains_empty ? "" : empty_thought()));
    add("endif");
    return join(lines_, "\n");
  }

 private:
  void add(std::string_view statement, const std::string& output = "") {
    lines_.push_back(tag(statement) + output);
  }

  std::string empty_thought() const {
    const auto& [open, close] = format_.thought;
    return open.empty() ? "" : printed(quoted_text(fmt::format("{}{}", open, close)));
  }

  void write_opening() {
    if (!format_.has_qwen_tools) {
      const std::string refusal = fmt::format(
          "peftrun has LlamaFactory's template {} without its tools; use the model's own template, which "
          "`tokenizer.chat_template=` chooses",
          name_);
      add("if tools or messages | selectattr('tool_calls') | list",
          printed(fmt::format("raise_exception({})", quoted_text(refusal))));
      add("endif");
    }
    add("set has_system = messages[0].role == 'system'");
    add("set rules",
        printed("(messages[0].content if has_system else '') or " + quoted_text(format_.default_system)));
    if (format_.has_qwen_tools) lines_.emplace_back(kQwenToolList);
    add("endset");
    add("set opening", if_else("rules", filled(turns_.system, "rules")));
    add("endset", filled(turns_.start) + (turns_.system_opens_question ? "" : printed("opening")));
  }

  void write_answer() {
    add("set said = turn.content or ''");
    const auto& [open, close] = format_.thought;
    std::string thought;
    if (!open.empty()) {
      if (rules_.cuts_history) {
        add("if not loop.last");
        add(fmt::format(
            R"(set said = (said.split({0}, 1)[-1] if said.startswith({1}) else said).lstrip('\n'))",
            quoted_text(close), quoted_text(open)));
        add("endif");
      }
      thought =
          if_else(fmt::format("{}{} not in said and {} not in said",
                              rules_.fills_history ? "" : "loop.last and ", bare_tag(open), bare_tag(close)),
                  empty_thought());
    }
    if (format_.has_qwen_tools) {
      add("set with_calls", printed("said"));
      lines_.emplace_back(kQwenCalls);
      add("endset");
    }
    if (!rules_.trains_empty) lines_.back() += thought;
    add("generation", (rules_.trains_empty ? thought : "") +
                          filled(turns_.answer, format_.has_qwen_tools ? "with_calls" : "said"));
    add("endgeneration");
  }

  std::string_view name_;
  const FactoryTemplate& format_;
  const TurnFormats& turns_;
  const ThoughtRules& rules_;
  std::vector<std::string> lines_;
};

}  // namespace

std::string template_source(std::string_view name, const FactoryTemplate& format, const ThoughtRules& rules) {
  return SourceWriter(name, format, rules).write();
}

}  // namespace peftrun::config
