#pragma once

#include <string>
#include <string_view>

namespace peftrun::config {

// Python format strings, with {text}, {bos} and {eos}.
struct TurnFormats {
  std::string_view start;
  std::string_view system = "{text}";
  std::string_view question = "{text}";
  std::string_view header;                  // Of an answer.
  std::string_view answer = "{text}{eos}";  // All of it is trained.
  bool system_opens_question = false;
};

struct ThoughtTags {
  std::string_view open;
  std::string_view close;
};

struct FactoryTemplate {
  TurnFormats turns;
  std::string_view default_system;
  ThoughtTags thought;  // Where it is set, an answer without reasoning gets an empty block.
  bool has_qwen_tools = false;
};

struct ThoughtRules {
  bool trains_empty = false;   // The empty block is the answer's, and not the prompt's.
  bool fills_history = false;  // Earlier answers get one too.
  bool cuts_history = false;   // Earlier answers lose their reasoning.
};

// Its Jinja. `name` is for the errors that it raises.
std::string template_source(std::string_view name, const FactoryTemplate& format, const ThoughtRules& rules);

}  // namespace peftrun::config
