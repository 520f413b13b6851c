#include "text/chat/builtin_templates.hpp"

namespace peftrun::text {
namespace {

// These go out with an adapter, so each must also work in transformers.

// Tools and their calls are in the Hermes convention, which inference servers parse.
constexpr const char* kChatMl = R"({%- set has_system = messages[0].role == 'system' %}
{%- if tools %}
  {{- '<|im_start|>system\n' ~ (messages[0].content ~ '\n\n' if has_system) ~ '<tools>\n' }}
  {%- for tool in tools %}
    {{- tool | tojson ~ '\n' }}
  {%- endfor %}
  {{- '</tools>\nTo use one of these tools, write <tool_call>{"name": ..., "arguments": {...}}</tool_call>.' }}
  {{- '<|im_end|>\n' }}
{%- endif %}
{%- for turn in (messages[1:] if tools and has_system else messages) %}
  {{- '<|im_start|>' ~ turn.role ~ '\n' }}
  {{- turn.content | tojson if turn.content is defined and turn.content is not string else turn.content }}
  {%- for entry in turn.tool_calls %}
    {%- set wanted = entry.function or entry %}
    {{- '\n' if turn.content or not loop.first }}
    {{- '<tool_call>\n' ~ {'name': wanted.name, 'arguments': wanted.arguments or {}} | tojson }}
    {{- '\n</tool_call>' }}
  {%- endfor %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt }}
)";

constexpr const char* kPlainTurnsOnly = R"({%- for turn in messages %}
  {%- if turn.role not in ['system', 'user', 'assistant'] %}
    {{- raise_exception('this template has no role ' ~ turn.role ~ ', only system, user and assistant') }}
  {%- elif turn.tool_calls %}
    {{- raise_exception('this template has no form for tool calls') }}
  {%- endif %}
{%- endfor %}
)";

// For formats without a system turn, whose text then opens the first question.
constexpr const char* kTakingTurns = R"({%- set has_system = messages[0].role == 'system' %}
{%- set preface = messages[0].content ~ '\n\n' if has_system else '' %}
{%- set turns = messages[1:] if has_system else messages %}
{%- for turn in turns %}
  {%- if turn.role != loop.cycle('user', 'assistant') %}
    {{- raise_exception('after a system message, if any, user and assistant must take turns') }}
  {%- endif %}
{%- endfor %}
)";

constexpr const char* kLlama3 = R"({%- macro header(role) %}
  {{- '<|start_header_id|>' ~ role ~ '<|end_header_id|>\n\n' }}
{%- endmacro %}
{{- bos_token }}
{%- for turn in messages %}
  {{- header(turn.role) ~ turn.content | trim ~ '<|eot_id|>' }}
{%- endfor %}
{{- header('assistant') if add_generation_prompt }}
)";

constexpr const char* kMistral = R"({{- bos_token }}
{%- for turn in turns %}
  {%- if turn.role == 'user' %}
    {{- '[INST] ' ~ (preface if loop.first) ~ turn.content ~ '[/INST]' }}
  {%- else %}
    {{- ' ' ~ turn.content | trim + eos_token }}
  {%- endif %}
{%- endfor %}
)";

constexpr const char* kGemma = R"({{- bos_token }}
{%- for turn in turns %}
  {{- '<start_of_turn>' ~ loop.cycle('user', 'model') ~ '\n' }}
  {{- (preface if loop.first) ~ turn.content | trim ~ '<end_of_turn>\n' }}
{%- endfor %}
{{- '<start_of_turn>model\n' if add_generation_prompt }}
)";

constexpr const char* kPhi3 = R"({%- for turn in messages %}
  {{- '<|' ~ turn.role ~ '|>\n' ~ turn.content ~ '<|end|>\n' }}
{%- endfor %}
{{- '<|assistant|>\n' if add_generation_prompt else eos_token }}
)";

constexpr const char* kZephyr = R"({%- for turn in messages %}
  {{- '<|' ~ turn.role ~ '|>\n' ~ turn.content + eos_token ~ '\n' }}
{%- endfor %}
{{- '<|assistant|>\n' if add_generation_prompt }}
)";

}  // namespace

const std::map<std::string, std::string>& builtin_templates() {
  static const std::string plain = kPlainTurnsOnly;
  static const std::map<std::string, std::string> sources{{"chatml", kChatMl},
                                                          {"llama3", plain + kLlama3},
                                                          {"mistral", plain + kTakingTurns + kMistral},
                                                          {"gemma", plain + kTakingTurns + kGemma},
                                                          {"phi3", plain + kPhi3},
                                                          {"zephyr", plain + kZephyr}};
  return sources;
}

}  // namespace peftrun::text
