#include "text/chat/tekken_template.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/json.hpp"
#include "core/strings.hpp"

namespace peftrun::text {
namespace {

// It goes out with an adapter, so it must also work in transformers. Jinja cannot parse JSON, so in version 3
// a tool's result that looks like JSON is printed as it is spelled.
constexpr const char* kTekkenTurns = R"jinja({%- macro declare_tools() %}
  {%- for tool in tools or [] %}
    {%- set it = tool.function or tool %}
    {%- set it = {'name': it.name, 'description': it.description or '', 'parameters': it.parameters or {}} %}
    {{- '[AVAILABLE_TOOLS][' if loop.first else ', ' }}
    {{- {'type': 'function', 'function': it} | tojson }}
    {{- '][/AVAILABLE_TOOLS]' if loop.last }}
  {%- endfor %}
{%- endmacro %}
{%- macro write_calls(calls) %}
  {%- for entry in calls %}
    {%- set it = entry.function or entry %}
    {%- if version >= 11 %}
      {{- '[TOOL_CALLS]' ~ it.name ~ ('[CALL_ID]' ~ entry.id if version == 11 and entry.id) }}
      {{- '[ARGS]' ~ (it.arguments or {}) | tojson }}
    {%- else %}
      {{- '[TOOL_CALLS][' if loop.first else ', ' }}
      {{- '{"name": ' ~ it.name | tojson ~ ', "arguments": ' ~ (it.arguments or {}) | tojson }}
      {{- (', "id": ' ~ entry.id | tojson if entry.id) ~ '}' ~ (']' if loop.last) }}
    {%- endif %}
  {%- endfor %}
{%- endmacro %}
{%- macro write_result(turn) %}
  {%- set said = turn.content if turn.content is string else turn.content | tojson %}
  {%- if version == 3 %}
    {%- set is_json = said[:1] ~ said[-1:] in ['{}', '[]', '""'] or said in ['true', 'false', 'null']
                      or said | int | string == said or said | float | string == said %}
    {{- '[TOOL_RESULTS]{"content": ' ~ (said if is_json else said | tojson if said else '{}') }}
    {{- ', "call_id": ' ~ turn.tool_call_id | tojson ~ '}[/TOOL_RESULTS]' }}
  {%- else %}
    {{- '[TOOL_RESULTS]' ~ (turn.tool_call_id ~ '[TOOL_CONTENT]' if version < 13) }}
    {{- said ~ '[/TOOL_RESULTS]' }}
  {%- endif %}
{%- endmacro %}
{#- Questions in a row are one. The tools precede the first, or before version 13 the last. #}
{%- set state = namespace(question=none, was_asked=false, ids=[], results=[]) %}
{%- for turn in messages %}
  {%- if turn.role == 'user' and (loop.first or messages[loop.index0 - 1].role != 'user') %}
    {%- set state.question = loop.index0 if version < 13 or state.question is none else state.question %}
  {%- endif %}
{%- endfor %}
{{- bos_token }}
{%- for turn in messages %}
  {%- set before = none if loop.first else messages[loop.index0 - 1].role %}
  {%- set after = none if loop.last else messages[loop.index].role %}
  {%- if turn.role == 'system' %}
    {{- '[SYSTEM_PROMPT]' ~ turn.content ~ '[/SYSTEM_PROMPT]' if version > 3 }}
  {%- elif turn.role == 'user' %}
    {%- if loop.index0 == state.question %}
      {{- declare_tools() }}
      {%- if usual_effort %}
        {%- set settings = {'reasoning_effort': reasoning_effort or usual_effort} %}
        {{- '[MODEL_SETTINGS]' ~ settings | tojson ~ '[/MODEL_SETTINGS]' }}
      {%- endif %}
    {%- endif %}
    {{- '\n\n' if before == 'user' else '[INST]' }}
    {%- if version == 3 and loop.index0 == state.question %}
      {%- for rules in messages if rules.role == 'system' and rules.content %}
        {{- rules.content ~ '\n\n' }}
      {%- endfor %}
    {%- endif %}
    {{- turn.content ~ ('[/INST]' if after != 'user') }}
    {%- set state.was_asked = true %}
  {%- elif turn.role == 'assistant' %}
    {%- if before == 'assistant' or (version == 3 and not state.was_asked) %}
      {{- raise_exception('an answer must follow a question or a tool result') }}
    {%- elif version == 3 and turn.content and turn.tool_calls %}
      {{- raise_exception('in this version an answer has text or tool calls, not both') }}
    {%- elif thinks and turn.reasoning_content %}
      {{- '[THINK]' ~ turn.reasoning_content ~ '[/THINK]' ~ (turn.content or '') }}
    {%- else %}
      {{- (turn.content or '').rstrip(' ') }}
    {%- endif %}
    {{- write_calls(turn.tool_calls or []) ~ eos_token }}
    {%- set state.ids = (turn.tool_calls or []) | map(attribute='id') | list %}
  {%- elif turn.role == 'tool' %}
    {#- From version 11 on, results are in the order of their calls. #}
    {%- set state.results = state.results + [turn] %}
    {%- if after != 'tool' %}
      {%- set order = state.ids if version >= 11 else [] %}
      {%- for wanted in order %}
        {%- set is_repeat = wanted in order[:loop.index0] %}
        {%- for result in state.results if result.tool_call_id == wanted and not is_repeat %}
          {{- write_result(result) }}
        {%- endfor %}
      {%- endfor %}
      {%- for result in state.results if result.tool_call_id not in order %}
        {{- write_result(result) }}
      {%- endfor %}
      {%- set state.results = [] %}
    {%- endif %}
  {%- else %}
    {{- raise_exception('this template has no role ' ~ turn.role) }}
  {%- endif %}
{%- endfor %}
)jinja";

}  // namespace

std::optional<std::string> tekken_template(const TekkenFormat& format) {
  if (!is_one_of(format.version, {"v3", "v7", "v11", "v13", "v15"})) return std::nullopt;
  const bool thinks = format.has_think_tokens && is_one_of(format.version, {"v13", "v15"});
  return fmt::format("{{%- set version, thinks, usual_effort = {}, {}, {} %}}\n{}", format.version.substr(1),
                     thinks, Json(format.effort).dump(), kTekkenTurns);
}

}  // namespace peftrun::text
