// A chat template.
#include "text/jinja/template.hpp"

#include "core/error.hpp"
#include "core/strings.hpp"
#include "target.hpp"
#include "text/chat/conversation.hpp"

void peftrun::fuzz(std::string_view input) {
  static const OrderedJson sample = OrderedJson::parse(R"({
    "messages": [
      {"role": "system", "content": " Be brief. "},
      {"role": "user", "content": "Straße\n😀 a,b"},
      {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1.5}}}]},
      {"role": "tool", "content": "[1, null]"},
      {"role": "assistant", "content": "<think>a</think>b"}],
    "tools": [{"type": "function", "function": {"name": "f", "parameters": {"required": ["x"]}}}],
    "add_generation_prompt": true, "bos_token": "<s>", "eos_token": "</s>"})");
  static const jinja::Value variables = jinja::Value::from_json(sample, /*label=*/0);
  constexpr int64_t kSteps = 50'000;  // The real limit would let an endless loop take a minute here.
  const jinja::MarkedText out =
      jinja::Template(input, "t").render(variables.entries(), {.tm_mday = 1}, kSteps);
  ensure(!find_invalid_utf8(out.str()), "a render is UTF-8");
  for (const auto& [span, label, source] : out.marks())
    ensure(span.begin <= span.end && span.end <= out.size(), "marks lie in the text");
}
