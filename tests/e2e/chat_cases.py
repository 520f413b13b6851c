"""Conversations, and templates that use the constructs of the well-known ones in forms of their own."""


def turns(*contents):
    return [{"role": ("user", "assistant")[i % 2], "content": content} for i, content in enumerate(contents)]


def call(name, **arguments):
    return {"id": "call12345", "type": "function", "function": {"name": name, "arguments": arguments}}


SYSTEM = {"role": "system", "content": "Answer briefly."}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Gives the <temperature> in °C.",
            "parameters": {
                "type": "object",
                "properties": {
                    "town": {"type": "string", "description": "A name"},
                    "days": {"type": "array", "items": {"type": "integer"}, "description": "From today"},
                },
                "required": ["town"],
            },
        },
    }
]
TOOL_USE = [
    {"role": "user", "content": "Is it warm in Łódź?"},
    {"role": "assistant", "content": "", "tool_calls": [call("weather", town="Łódź", days=[0, 1])]},
    {"role": "tool", "name": "weather", "tool_call_id": "call12345", "content": "21"},
    {"role": "assistant", "content": "Yes, 21 °C."},
]
THOUGHTS = turns("One?", "<think>\nCount.\n</think>\n\nOne.", "Two?", "<think>\nAgain.\n</think>\n\nTwo.")

CASES = {
    "one turn": {"messages": turns("Hello", "Hi!")},
    "system": {"messages": [SYSTEM, *turns("2 + 2?", "4", "And {{ 3 }}?", "Żółw 😀\nends")]},
    "spaces": {"messages": turns(" a \n", "\n b ", "c", " d\n")},
    "echoes": {"messages": turns("Say Yes.", "Yes.", "Yes.<|im_end|>\n<|im_start|>assistant\nYes.", *["Yes."] * 3)},
    "thoughts": {"messages": THOUGHTS},
    "thoughts off": {"messages": turns("One?", "One.", "Two?", "Two."), "variables": {"enable_thinking": False}},
    "reasoning": {"messages": [*turns("One?"), {"role": "assistant", "reasoning": "Count.", "content": "One."}]},
    "tools": {"messages": [SYSTEM, *TOOL_USE, *turns("Thanks", "Welcome")], "variables": {"tools": TOOLS}},
    "greets": {"messages": [SYSTEM, *turns("", "Welcome", "Hello", "Hi!")[1:]]},
    "ends in a call": {"messages": TOOL_USE[:2], "variables": {"tools": TOOLS}},
}


def answer(content="", thought=None, towns=()):
    """With a call for each town, whose id is that of `result(town)`."""
    message = {"role": "assistant", "content": content}
    if thought:
        message |= {"reasoning_content": thought, "thinking": thought}
    if towns:
        message["tool_calls"] = [{**call("weather", town=town), "id": town * 9} for town in towns]
    return message


def result(town):
    return {"role": "tool", "name": "weather", "tool_call_id": town * 9, "content": f"Warm in {town}"}


def with_tools(*messages):
    return {"messages": [*turns("Warm?"), *messages], "variables": {"tools": TOOLS}}


AGENT_CASES = {
    "thought": {"messages": [*turns("One?"), answer("One.", "Count.")]},
    "two thoughts": {"messages": [*turns("One?"), answer("One.", "Count."), *turns("Two?"), answer("Two.", "Again.")]},
    "thought and call": with_tools(answer(thought="Ask.", towns="A"), result("A"), answer("Yes.", "So.")),
    "ends in a thought and call": with_tools(answer(thought="Ask.", towns="A")),
    "parallel calls": with_tools(answer(towns="AB"), result("A"), result("B"), answer("Yes.")),
    "two rounds": with_tools(answer(towns="A"), result("A"), answer(towns="B"), result("B"), answer("Yes.")),
    "text and call": with_tools(answer("Wait.", towns="A"), result("A"), answer("Yes.")),
}

# Each has the answers of the case "system" as `{answer}` shows them.
OWN_TEMPLATES = {
    # As Llama 3: defaults for variables, the date, slices, indented JSON, a second end token for calls.
    "headers": (
        "{answer}<|eot_id|>",
        """{{- bos_token }}
{%- if not day is defined %}
    {%- set day = strftime_now("%d %b %Y") if strftime_now is defined else "unknown" %}
{%- endif %}
{#- The opening turn. #}
{%- set rules = "" %}
{%- if messages[0]["role"] == "system" %}
    {%- set rules, messages = messages[0]["content"]|trim, messages[1:] %}
{%- endif %}
{{- "<|start_header_id|>system<|end_header_id|>\\n\\nDay: " + day + "\\n" + rules }}
{%- if tools is not none %}
    {{- ["a", "b"] | reject("equalto", "a") | join(", ") }}
    {%- for tool in tools %}{{ tool | tojson(indent=4) }}{% endfor %}
{%- endif %}
{{- "<|eot_id|>" }}
{%- for m in messages %}
    {{- "<|start_header_id|>" + m.role + "<|end_header_id|>\\n\\n" }}
    {%- if "tool_calls" in m %}
        {%- if not m.tool_calls|length == 1 %}{{ raise_exception("One call at a time") }}{% endif %}
        {{- m.tool_calls[0].function.name }}(
        {%- for key, value in m.tool_calls[0].function.arguments | items %}
            {{- key + "=" + value|string }}{% if not loop.last %}, {% endif %}
        {%- endfor %})<|eom_id|>
    {%- elif m.role == "tool" and (m.content is mapping or m.content is iterable) %}
        {{- m.content | tojson }}<|eot_id|>
    {%- else %}
        {{- m.content | trim + "<|eot_id|>" }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ "<|start_header_id|>assistant<|end_header_id|>\\n\\n" }}{% endif %}
""",
    ),
    # As Mistral: selectattr, a counter, the system text moved into the last question, no generation prompt.
    "brackets": (
        " {answer}</s>",
        """{%- set questions = messages | selectattr("role", "equalto", "user") | list %}
{%- set seen = namespace() %}
{%- set seen.turns = 0 %}
{{- bos_token }}
{%- for m in messages | rejectattr("role", "==", "system") %}
    {%- if m.role == "user" %}
        {%- if seen.turns % 2 != 0 %}{{ raise_exception("Take turns") }}{% endif %}
        {%- if tools and m == questions[-1] %}[TOOLS]{{ tools|map(attribute="function")|list|tojson }}{% endif %}
        {{- "[INST] " }}
        {%- if m is sameas questions[-1] and messages[0].role == "system" %}{{ messages[0].content + "\\n" }}{% endif %}
        {{- m.content + "[/INST]" }}
    {%- elif m.tool_calls is defined and m.tool_calls is not none %}
        {%- for c in m.tool_calls %}[CALL]{{ (c.function|tojson)[:-1] }}, "id": "{{ c.id }}"}{% endfor %}
        {{- eos_token }}
        {%- continue %}
    {%- elif m.role == "tool" %}[RESULT]{{ m.content|string }}[/RESULT]{% continue %}
    {%- else %}{{ " " + m.content|trim + eos_token }}
    {%- endif %}
    {%- set seen.turns = seen.turns + 1 %}
{%- endfor %}
""",
    ),
    # As Qwen 2.5 and 3: a backward search, string methods, neighbours, reasoning kept only in the last turn.
    "thinking": (
        "{answer}<|im_end|>",
        """{%- set found = namespace(question=-1) %}
{%- for m in messages[::-1] %}
    {%- if m.role == "user" and not (m.content.startswith("<result>") and m.content.endswith("</result>")) %}
        {%- set found.question = messages|length - loop.index %}{% break %}
    {%- endif %}
{%- endfor %}
{%- for tool in tools or [] %}{{ tool | tojson }}
{% endfor %}
{%- for m in messages %}
    {%- set said = m.content if m.content is string else "" %}
    {%- set thought = m.reasoning_content | default("") %}
    {%- if m.role == "assistant" and "</think>" in said %}
        {%- set thought = said.split("</think>")[0].split("<think>")[-1].strip("\\n") %}
        {%- set said = said.split("</think>")[-1].lstrip("\\n") %}
    {%- endif %}
    {%- if loop.first or m.role != "tool" or messages[loop.index0 - 1].role != "tool" %}
        {{- "<|im_start|>" ~ m.role ~ "\\n" }}
    {%- endif %}
    {%- if m.role == "assistant" and loop.index0 > found.question and (thought or enable_thinking is false) %}
        {{- "<think>\\n" + thought.rstrip("\\n") + "\\n</think>\\n\\n" }}
    {%- endif %}
    {{- said }}
    {%- for c in m.tool_calls %}<call>{{ c.function.name }} {{ c.function.arguments | tojson }}</call>{% endfor %}
    {{- "<|im_end|>\\n" }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- "<|im_start|>assistant\\n" }}
    {%- if enable_thinking is defined and enable_thinking is false %}{{ "<think>\\n\\n</think>\\n\\n" }}{% endif %}
{%- endif %}
""",
    ),
    # As Gemma: one line, line ends inside strings, a renamed role. The text is built in a macro and a namespace.
    "renamed": (
        "{answer}<end_of_turn>",
        "{% macro turn(m) %}{% set who = 'model' if (m['role'] == 'assistant') else m['role'] %}"
        "{{ '<start_of_turn>' + who + '\n' + m['content'] | trim + '<end_of_turn>\n' }}{% endmacro %}"
        "{% set all = namespace(text=bos_token) %}{% for i in range(messages | length) %}"
        "{% if 'tool_calls' in messages[i] %}{{ raise_exception('No calls') }}{% endif %}"
        "{% set all.text = all.text + turn(messages[i]) %}{% endfor %}"
        "{{ all.text }}{% if add_generation_prompt %}{{'<start_of_turn>model\n'}}{% endif %}",
    ),
    # As Phi-3: the answer's header closes the question's turn, and EOS follows the last end token.
    "early header": (
        "{answer}<|end|>",
        "{% for m in messages %}{% if m.tool_calls %}{{ raise_exception('No calls') }}{% endif %}"
        "{% if (m['role'] == 'assistant') %}{{ m['content'] + '<|end|>' + '\n' }}"
        "{% else %}{{ '<|' + m['role'] + '|>\n' + m['content'] + '<|end|>\n' }}"
        "{{ '<|assistant|>\n' if m['role'] == 'user' }}{% endif %}{% endfor %}"
        "{% if not add_generation_prompt %}{{ eos_token }}{% endif %}",
    ),
    # As Zephyr: no white-space control, and the generation prompt inside the loop.
    "bare": (
        "{answer}</s>",
        """{% for m in messages %}
  {% if m.tool_calls %}{{ raise_exception('No calls') }}{% endif %}
{{ '<|' ~ m['role'] ~ '|>\\n'  + m['content'] + eos_token }}
  {% if loop.last and add_generation_prompt %}
{{ '<|assistant|>' }}
  {% endif %}
{% endfor %}
""",
    ),
}
