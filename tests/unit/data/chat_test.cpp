// How conversations become tokens and labels.
#include <catch2/generators/catch_generators.hpp>

#include "chat_fixture.hpp"
#include "data/preview.hpp"

namespace peftrun {
namespace {

// A row of a question and the given messages.
std::string asked(const std::string& messages, const std::string& fields = "") {
  return "{" + fields + "'messages': [{'role': 'user', 'content': 'q'}, " + messages + "]}";
}

// A template like kShort, which prints `body` for each message `m`.
std::string printing(const std::string& body, const std::string& start = "") {
  return with_template(start + "{% for m in messages %}{{ m.role[0] }}:" + body +
                       "</s>{% endfor %}{{ 'a:' if add_generation_prompt }}");
}

TEST_CASE_METHOD(Chat, "there is one BOS, or none, whoever adds it") {
  CHECK(shown(chat({"q", "r"})) == "<s>u:q</s>a:«r</s>»");
  tokenizer_config = Json{{"tokenizer_class", "PreTrainedTokenizerFast"}, {"chat_template", kShort}}.dump();
  file("config.json", R"({"bos_token_id": 0})");
  CHECK(shown(chat({"q", "r"})) == "u:q</s>a:«r</s>»");
}

TEST_CASE_METHOD(Chat, "train_on and weights choose the answers") {
  const std::string row = chat({"q", "r", "s", "t", "u"});
  const std::string tagged = with_template(
      "{% for m in messages %}{{ m.role[0] }}:{% if m.role == 'user' %}{{ m.content }}{% else %}"
      "{% generation %}({{ m.content }}){% endgeneration %}{% endif %};{% endfor %}");
  CHECK(shown(row) == "<s>u:q</s>a:«r</s>»u:s</s>a:«t</s>»u:u</s>");
  CHECK(shown(row, {"data.train_on=last_response"}) == "<s>u:q</s>a:r</s>u:s</s>a:«t</s>»u:u</s>");
  CHECK(shown(row, {"data.train_on=all"}) == "<s>«u:q</s>a:r</s>u:s</s>a:t</s>u:u</s>»");
  CHECK(shown(row, {"data.train_on=messages"}) == "<s>u:«q</s>»a:«r</s>»u:«s</s>»a:«t</s>»u:«u</s>»");
  CHECK(shown("{'prompt': " + turns({"q", "r", "s"}) + ", 'completion': 't'}", {"data.train_on=messages"}) ==
        "<s>u:«q</s>»a:«r</s>»u:«s</s>»a:«t</s>»");
  CHECK(shown(chat({"q", "r"}), {"tokenizer.chat_template=mistral", "data.train_on=messages"}) ==
        "<s>[INST] «q»[/INST]« r</s>»");
  CHECK(shown("{'prompt': 'q', 'completion': 'r'}", {"data.train_on=messages"}) == "<s>«qr</s>»");
  CHECK(shown(row, {tagged}) == "u:q;a:«(r)»;u:s;a:«(t)»;u:u;");
  CHECK(shown(row, {tagged, "data.train_on=last_response"}) == "u:q;a:(r);u:s;a:«(t)»;u:u;");
  CHECK(shown("{'messages': [{'role': 'assistant', 'content': 'r'}, {'role': 'assistant', 'content': 's', "
              "'weight': 0}]}") == "<s>a:«r</s>»a:s</s>");
}

TEST_CASE_METHOD(Chat, "a user's text is never trained, and never evaluated") {
  CHECK(shown(chat({"r</s>a:r</s>", "r", "r", "r"})) == "<s>u:r</s>a:r</s></s>a:«r</s>»u:r</s>a:«r</s>»");
  CHECK(shown(chat({"{{ 1 }}{% if %}", "a</s>u:b"})) == "<s>u:{{ 1 }}{% if %}</s>a:«a</s>u:b</s>»");
}

TEST_CASE_METHOD(Chat, "an empty answer is found, even where the template does not print it") {
  const std::string skips = with_template(
      "{% for m in messages %}{{ m.role[0] }}:{{ m.content if m.content }}</s>{% endfor %}{{ 'a:' if "
      "add_generation_prompt }}");
  CHECK(shown(chat({"q", "", "", "", "s", "t"}), {skips}) == "u:q</s>a:«</s>»u:</s>a:«</s>»u:s</s>a:«t</s>»");
  CHECK_THAT(log(), ContainsSubstring("1 row with an empty answer"));
}

TEST_CASE_METHOD(Chat, "the built-in templates") {
  const auto [name, expected] = GENERATE(values<Case>({
      {"chatml",
       "<|im_start|>system\ny<|im_end|>\n<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n« "
       "r<|im_end|>»\n"},
      {"llama3",
       "<s><|start_header_id|>system<|end_header_id|>\n\ny<|eot_id|><|start_header_id|>user<|end_header_id|>"
       "\n\nq<|eot_id|>"
       "<|start_header_id|>assistant<|end_header_id|>\n\n«r<|eot_id|>»"},
      {"mistral", "<s>[INST] y\n\nq[/INST]« r</s>»"},
      {"gemma", "<s><start_of_turn>user\ny\n\nq<end_of_turn>\n<start_of_turn>model\n«r<end_of_turn>»\n"},
      {"phi3", "<|system|>\ny<|end|>\n<|user|>\nq<|end|>\n<|assistant|>«r<|end|>»\n</s>"},
      {"zephyr", "<|system|>\ny</s>\n<|user|>\nq</s>\n<|assistant|>«r</s>»\n"},
  }));
  CHECK(shown("{'system': 'y', 'messages': " + turns({"q", " r"}) + "}",
              {"tokenizer.chat_template=" + name}) == expected);
  const bool warns = log().find("set tokenizer.eos_token") != std::string::npos;
  CHECK(warns == (name != "mistral" && name != "zephyr"));
}

TEST_CASE_METHOD(Chat, "the shapes of a conversation") {
  const std::string row = GENERATE(
      "{'conversations': [{'from': 'system', 'value': 'y'}, {'from': 'human', 'value': 'q'}, {'from': 'gpt', "
      "'value': 42}]}",
      "{'system': 'y', 'messages': [{'role': 'User', 'content': 'q', 'name': null},"
      " {'role': 'model', 'content': [{'type': 'text', 'text': '4'}, '2'], 'tool_calls': []}], 'tools': "
      "null}",
      R"({'system': 'y', 'messages': '[{\'role\': \'user\', \'content\': \'q\'}, {\'role\': \'assistant\', \'content\': \'42\'}]'})",
      "{'system': 'y', 'prompt': [{'role': 'user', 'content': 'q'}], 'completion': [{'role': 'assistant', "
      "'content': '42'}]}",
      "{'system': 'y', 'instruction': 'q', 'input': null, 'output': 42}");
  CHECK(shown(row) == "<s>s:y</s>u:q</s>a:«42</s>»");
}

TEST_CASE_METHOD(Chat, "a prompt and a completion as turns") {
  CHECK(shown("{'q': 'q', 'a': 'r'}", {"data.format=chat", "data.columns={prompt: q, completion: a}"}) ==
        "<s>u:q</s>a:«r</s>»");
  CHECK(shown("{'prompt': " + turns({"q", "r", "s"}) + ", 'completion': 't'}") ==
        "<s>u:q</s>a:r</s>u:s</s>a:«t</s>»");
  CHECK(shown("{'prompt': 'q', 'chosen': " + turns({"q", "r"}) + "}", {"data.columns.completion=chosen"}) ==
        "<s>u:q</s>a:«r</s>»");
}

TEST_CASE_METHOD(Chat, "tools and their calls keep the order of their keys, in each spelling") {
  const std::string row = GENERATE(
      "{'tools': [{'z': 1, 'a': 2}], 'messages': [{'role': 'user', 'content': 'q'}, {'role': 'assistant', "
      "'content': null, "
      "'tool_calls': [{'type': 'function', 'function': {'name': 'f', 'arguments': {'y': 1.0, 'x': 'v'}}}]}, "
      "{'role': 'tool', 'content': '7'}, {'role': 'assistant', 'content': 'r'}]}",
      "{'tools': [{'z': 1, 'a': 2}], 'messages': [{'role': 'user', 'content': 'q'}, {'role': 'assistant', "
      R"('function_call': {'name': 'f', 'arguments': '{\'y\':1.0,\'x\':\'v\'}'}}, )"
      "{'role': 'tool', 'content': 7}, {'role': 'assistant', 'content': 'r'}]}",
      R"({'tools': '[{\'z\': 1, \'a\': 2}]', 'conversations': [{'from': 'human', 'value': 'q'}, {'from': 'function_call', )"
      R"('value': '{\'name\': \'f\', \'arguments\': {\'y\': 1.0, \'x\': \'v\'}}'}, )"
      "{'from': 'observation', 'value': '7'}, {'from': 'gpt', 'value': 'r'}]}");
  CHECK_THAT(shown(row, {"tokenizer.chat_template=chatml"}),
             ContainsSubstring(json("<tools>\n{'z': 1, 'a': 2}\n")) &&
                 ContainsSubstring(json(
                     "assistant\n«<tool_call>\n{'name': 'f', 'arguments': {'y': 1.0, 'x': 'v'}}\n</tool_call>"
                     "<|im_end|>»\n<|im_start|>tool\n7<|im_end|>\n<|im_start|>assistant\n«r<|im_end|>»\n")));
  CHECK_THAT(error(json(row)), ContainsSubstring("leaves out a tool call"));
}

TEST_CASE_METHOD(Chat, "arguments in JSON text get the template's own notation, where it has one") {
  const std::string row =
      asked(R"({'role': 'assistant', 'tool_calls': [{'name': 'f', 'arguments': '{\'x\':\'v\'}'}]})");
  const auto with = [&](const std::string& for_object) {
    return shown(row, {printing("{{ m.content }}{% for c in m.tool_calls %}{% set a = c.function.arguments %}"
                                "{{ c.function.name }}{{ a if a is string else " +
                                for_object + " }}{% endfor %}")});
  };
  CHECK(with("a | items | first | join('=')") == "u:q</s>a:«fx=v</s>»");
  CHECK(with("a | tojson") == R"(u:q</s>a:«f{"x":"v"}</s>»)");
}

TEST_CASE_METHOD(Chat, "alpaca rows") {
  CHECK(
      shown("{'instruction': 'q', 'input': 'i', 'output': 'r', 'history': [['o', 'p']], 'text': 'q i r'}") ==
      "<s>u:o</s>a:«p</s>»u:q\n\ni</s>a:«r</s>»");
  const Strings none{"tokenizer.chat_template=none"};
  CHECK(shown("{'instruction': 'q', 'input': null, 'output': 42}", none) ==
        "<s>Below is an instruction that describes a task. Write a response that appropriately completes the "
        "request."
        "\n\n### Instruction:\nq\n\n### Response:\n«42</s>»");
  CHECK_THAT(shown("{'instruction': 'q', 'input': 'i', 'output': 'r'}", none),
             ContainsSubstring("a task, paired with an input") &&
                 ContainsSubstring("q\n\n### Input:\ni\n\n### Response:\n«r</s>»"));
  CHECK_THAT(error(json("{'instruction': 'q', 'output': 'r'}"), {"data.columns.input=context"}),
             ContainsSubstring("'context' is missing"));
}

TEST_CASE_METHOD(Chat, "the shapes of a pair of conversations") {
  const std::string whole = "'chosen': " + turns({"q", "r"}) + ", 'rejected': " + turns({"q", "w"}) + "}";
  const std::string row = GENERATE_COPY(
      values<std::string>({"{" + whole, "{'prompt': 'q', 'messages': " + turns({"q", "r"}) + ", " + whole,
                           "{'prompt': " + turns({"q"}) + ", " + whole,
                           "{'prompt': " + turns({"q"}) + ", 'chosen': 'r', 'rejected': 'w'}",
                           "{'prompt': 'q', 'chosen': [{'role': 'assistant', 'content': 'r'}], " +
                               std::string("'rejected': [{'role': 'assistant', 'content': 'w'}]}"),
                           "{'conversations': [{'from': 'human', 'value': 'q'}], 'chosen': {'from': 'gpt', " +
                               std::string("'value': 'r'}, 'rejected': {'from': 'gpt', 'value': 'w'}}"),
                           "{'instruction': 'q', 'input': '', 'chosen': 'r', 'rejected': 'w'}",
                           "{'system': '', 'question': 'q', 'chosen': 'r', 'rejected': 'w'}"}));
  CHECK(shown(row, {kDpo}) == "<s>u:q</s>a:«r</s>»|<s>u:q</s>a:«w</s>»");
}

TEST_CASE_METHOD(Chat, "pairs are split at the last shared turn") {
  const auto [row, expected] = GENERATE(values<Case>({
      {"{'prompt': 'q', 'chosen': 'r', 'rejected': 'w'}", "<s>q«r</s>»|<s>q«w</s>»"},
      {"{'prompt': 'q', 'chosen': 'qr', 'rejected': 'qw'}", "<s>q«r</s>»|<s>q«w</s>»"},
      {"{'chosen': 'H: q Assistant: a H: s Assistant: I do', 'rejected': 'H: q Assistant: a H: s Assistant: "
       "I'}",
       "<s>H: q Assistant: a H: s Assistant:« I do</s>»|<s>H: q Assistant: a H: s Assistant:« I</s>»"},
      {"{'chosen': 'It is blue', 'rejected': 'It is black'}", "<s>It is« blue</s>»|<s>It is« black</s>»"},
      {"{'chosen': 'It is', 'rejected': 'It is so'}", "<s>It is«</s>»|<s>It is« so</s>»"},
      {"{'chosen': " + turns({"q", "r", "s", "t"}) + ", 'rejected': " + turns({"q", "r", "s", "tt"}) + "}",
       "<s>u:q</s>a:r</s>u:s</s>a:«t</s>»|<s>u:q</s>a:r</s>u:s</s>a:«tt</s>»"},
  }));
  CHECK(shown(row, {kDpo}) == expected);
}

TEST_CASE_METHOD(Chat, "doubtful pairs are counted and reported") {
  const auto pair = [](const Strings& chosen, const Strings& rejected) {
    return json("{'chosen': " + turns(chosen) + ", 'rejected': " + turns(rejected) + "}\n");
  };
  const std::string same = pair({"q", "r"}, {"q", "r"});
  CHECK(load(pair({"q", "r"}, {"q", "r", "s", "t"}) + same + same + pair({"q", "r"}, {"q"}), {kDpo})
            .train.size() == 3);
  CHECK_THAT(log(), ContainsSubstring("2 rows with the same chosen and rejected answer") &&
                        ContainsSubstring("1 row whose sides differ before") &&
                        ContainsSubstring("1 row dropped for having no trained token"));
  CHECK(shown("{'prompt': 'q', 'chosen': 'r', 'rejected': 'w'}", {kDpo, "data.format=chat"}) ==
        "<s>u:q</s>a:«r</s>»|<s>u:q</s>a:«w</s>»");
  CHECK_THAT(error(json("{'ask': 'q', 'chosen': 'r', 'rejected': 'w'}"), {kDpo}),
             ContainsSubstring("{prompt: FIELD}"));
}

TEST_CASE_METHOD(Chat, "a bad conversation gives the file, the row and the cause") {
  const auto [message, cause] = GENERATE(values<Case>({
      {"{'role': 'asistant', 'content': 'r'}", "message 2 has the role 'asistant'"},
      {"{'content': 'r'}", "message 2 of field 'messages' has no 'role'"},
      {"{'role': 'assistant', 'content': null}", "message 2 of field 'messages' has no 'content'"},
      {"'r'", "message 2 of field 'messages' is not an object"},
      {"{'role': 'user', 'content': [{'type': 'image'}]}",
       "message 2 of field 'messages' has a part of type \"image\""},
      {"{'role': 'assistant', 'tool_calls': [{}]}",
       "message 2 of field 'messages' has a tool call without a name"},
  }));
  const std::string rows =
      chat({"q", "r"}) + "\n{'messages': [{'role': 'user', 'content': 'q'}, " + message + "]}";
  CHECK_THAT(error(json(rows)), ContainsSubstring("rows.jsonl:2: " + cause));
}

TEST_CASE_METHOD(Chat, "a template's refusal comes with the row and its own message") {
  const std::string row =
      json("{'messages': [{'role': 'user', 'content': 'q'}, {'role': 'ROLE', 'content': 'r'}]}");
  const auto with_role = [&](const char* role) {
    return std::string(row).replace(row.find("ROLE"), 4, role);
  };
  CHECK_THAT(error(with_role("user"), {"tokenizer.chat_template=gemma"}),
             ContainsSubstring("rows.jsonl:1: the built-in template gemma:") &&
                 ContainsSubstring("must take turns"));
  CHECK_THAT(error(with_role("narrator"), {"tokenizer.chat_template=zephyr"}),
             ContainsSubstring("this template has no role narrator"));
  CHECK_THAT(error(with_role("assistant"), {"tokenizer.chat_template=none"}),
             ContainsSubstring("there is no chat template"));
}

TEST_CASE_METHOD(Chat, "an answer that cannot be found is an error") {
  const auto [source, cause] = GENERATE(values<Case>({
      {"{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}",
       "leaves out all of message 2"},
      {"{% for m in messages | reverse %}{{ m.content }}{% endfor %}", "prints a later message before it"},
      {"{% for m in messages * 2 %}{{ m.content }}{% endfor %}", "prints another message inside it"},
  }));
  const std::string row = json(chat({"q", "r", "s", "t"}));
  CHECK_THAT(error(row, {with_template(source)}),
             ContainsSubstring("rows.jsonl:1: ") && ContainsSubstring(cause));
  CHECK(load(row, {with_template(source), "data.train_on=all", "data.ignore=[assistant]"}).train.size() == 1);
}

TEST_CASE_METHOD(Chat, "a turn's flag holds in each spelling, on each role and under each train_on") {
  const auto [off, on] = GENERATE(values<Case>({{"'weight': 0.0", "'weight': 1"},
                                                {"'loss': false", "'loss': true"},
                                                {"'loss_scale': 0", "'loss_weight': 1.0"},
                                                {"'train': false", "'training': true"},
                                                {"'loss_mask': 0", "'trainable': true"},
                                                {"'step_loss_mask': 0", "'loss_mask': 1"},
                                                {"'masked': true", "'masked': false"}}));
  const std::string row = fmt::format(
      "{{'messages': [{{'role': 'user', 'content': 'q', {0}}}, {{'role': 'assistant', 'content': 'r'}}, "
      "{{'role': 'user', 'content': 's', {1}}}, {{'role': 'assistant', 'content': 't', {0}}}]}}",
      off, on);
  CHECK(shown(row) == "<s>u:q</s>a:«r</s>»u:«s</s>»a:t</s>");
  CHECK(shown(row, {"data.train_on=last_response"}) == "<s>u:q</s>a:«r</s>»u:s</s>a:t</s>");
  CHECK(shown(row, {"data.train_on=messages"}) == "<s>u:q</s>a:«r</s>»u:«s</s>»a:t</s>");
  for (const char* const every : {"data.train_on=all", "data.train_on=completions"})
    CHECK(shown(row, {every}) == "<s>«u:»q</s>«a:r</s>u:s</s>a:»t</s>");
}

TEST_CASE_METHOD(Chat, "flags in a completion, in tagged templates and for parts of a text") {
  CHECK(shown("{'prompt': 'q', 'completion': [{'role': 'assistant', 'content': 'r', 'loss': false}, {'role': "
              "'tool', "
              "'content': 's'}, {'role': 'assistant', 'content': 't'}]}",
              {"data.train_on=completions"}) == "<s>u:q</s>a:r</s>«t:s</s>a:t</s>»");
  CHECK(shown("{'messages': [{'role': 'user', 'content': 'q', 'step_loss_mask': 1}, {'role': 'assistant', "
              "'content': 'r', 'step_loss_mask': 1}]}") == "<s>u:q</s>a:«r</s>»");
  // As Mistral's, it moves the system text into the last question.
  const std::string tagged = with_template(
      "{% for m in messages[1:] %}{% if m.role == 'user' %}[{{ messages[0].content if loop.revindex == 2 }}"
      "{{ m.content }}]{% else %}{% generation %}{{ m.content }}</s>{% endgeneration %}{% endif %}{% endfor "
      "%}");
  CHECK(shown(asked("{'role': 'assistant', 'content': 'r'}, {'role': 'user', 'content': 's'}, {'role': "
                    "'assistant', "
                    "'content': 't', 'weight': 0}",
                    "'system': 'y', "),
              {tagged}) == "[q]«r</s>»[ys]t</s>");

  const std::string details =
      "'train_detail': [{'begin_offset': 0, 'end_offset': 2, 'train': false}, {'begin_offset': 3, "
      "'end_offset': 5, 'train': true}]";
  // The no-break space is one character of two bytes, and is trimmed.
  CHECK(shown(asked(R"({'role': 'assistant', 'content': '\u00a0nostay!', )" + details + "}"),
              {printing("{{ m.content | trim }}")}) == "u:q</s>a:no«sta»y!«</s>»");
  CHECK(shown(asked("{'role': 'assistant', 'content': [{'type': 'text', 'text': '<think>x</think>no', "
                    "'train': false}, 'yes']}"),
              {"data.reasoning=drop"}) == "<s>u:q</s>a:no«yes</s>»");
  CHECK(shown("{'messages': [{'role': 'user', 'content': ['a', {'text': 'b', 'weight': 1}]}]}") ==
        "<s>u:a«b</s>»");
  CHECK_THAT(error(json(asked("{'role': 'assistant', 'content': 'no\\nstay', " + details + "}")),
                   {printing("{{ m.content | tojson }}")}),
             ContainsSubstring("rewrites the text of message 2"));
  CHECK_THAT(error(json("{'prompt': 'q', 'chosen': 'r', 'rejected': {'role': 'assistant', 'content': 'w', "
                        "'loss': false}}"),
                   {kDpo}),
             ContainsSubstring("a pair is scored by each side's last answer"));
}

TEST_CASE_METHOD(Chat, "what would vanish is refused, and the setting that the error names settles it") {
  const std::string calls =
      "{{ m.tool_calls[0].name ~ m.tool_calls[0].arguments if m.tool_calls else m.content }}";
  const std::string answer = "{'role': 'assistant', 'content': 'r'}";
  const auto answer_with = [](const std::string& keys) {
    return asked("{'role': 'assistant', " + keys + "}");
  };
  struct Loss {
    std::string row;
    std::string setting;
    std::string body = "{{ m.content }}";
    std::string expected = "u:q</s>a:«r</s>»";
  };
  const std::string cuts = "{{ m.content.split('</think>')[-1] }}";
  const std::vector<Loss> losses{
      {answer_with("'content': '<think>x</think> r'"), "data.reasoning: drop", cuts},
      {answer_with("'content': 'x</think>r'"), "data.reasoning: drop", cuts},
      {answer_with("'content': '[THINK]x[/THINK]r'"), "data.reasoning: drop",
       "{{ m.content.split(']')[-1] }}"},
      {answer_with("'content': 'r', 'reasoning_content': 'x'"), "data.reasoning: drop"},
      {answer_with("'content': 'r', 'reasoning_content': '', 'reasoning': 'x'"), "data.reasoning: drop"},
      {answer_with("'content': [{'type': 'thinking', 'thinking': [{'type': 'text', 'text': 'x'}]}, 'r']"),
       "data.reasoning: drop"},
      {answer_with("'content': [{'type': 'reasoning', 'value': 'x'}, 'r']"), "data.reasoning: drop"},
      {answer_with("'content': 'rest'"), "data.ignore: [content]", "{{ m.content[:1] }}"},
      {answer_with("'content': 'x', 'tool_calls': [{'name': 'r', 'arguments': ''}]"),
       "data.ignore: [content]", calls},
      {answer_with("'content': 'r', 'weight': 0.5"), "data.ignore: [weight]"},
      {answer_with("'content': 'r', 'loss_mask': [1, 0]"), "data.ignore: [loss_mask]"},
      {answer_with("'content': 'r', 'train_detail': [{'begin_offset': 4, 'end_offset': 5, 'train': true}]"),
       "data.ignore: [train_detail]"},
      {answer_with("'content': 'r', 'label': false"), "data.ignore: [label]"},
      {answer_with("'content': 'r', 'role_hint': 'x', 'id': 7, 'note': ''"), "data.ignore: [role_hint]"},
      {answer_with("'content': 'r', 'messages': 'x'"), "data.ignore: [messages]"},
      {answer_with("'content': 'r', 'images': ['a.png']"), "data.ignore: [images]"},
      {answer_with("'content': [{'type': 'image_url', 'value': 'a.png'}, 'r']"), "data.ignore: [image_url]"},
      {answer_with("'content': [{'type': 'text', 'text': 'r', 'image': 'a.png'}]"), "data.ignore: [image]"},
      {answer_with("'content': [{'type': 'text', 'text': 'r', 'gloss': 'x'}]"), "data.ignore: [gloss]"},
      {asked(answer, "'tools': [{'name': 'f'}], "), "data.ignore: [tools]"},
      {asked(answer, "'functions': [{'name': 'f'}], "), "data.ignore: [tools]"},
      {asked(answer, "'documents': [{'text': 'x'}], "), "data.ignore: [documents]"},
      {asked(answer, "'chat_template_kwargs': {'rules': 'x', 'fast': true}, "), "data.ignore: [rules]"},
      {"{'system': 'x', 'messages': [{'role': 'system', 'content': 'y'}, " + answer + "]}",
       "data.ignore: [system]", "{{ m.content }}", "s:y</s>a:«r</s>»"},
      {asked("{'role': 'system', 'content': 'x'}, " + answer), "data.ignore: [system]",
       "{{ m.content if m.role != 'system' }}", "u:q</s>s:</s>a:«r</s>»"},
      {asked("{'role': 'tool', 'content': [{'type': 'image', 'data': 'x'}]}, " + answer),
       "data.ignore: [image]", "{{ m.content }}", "u:q</s>t:</s>a:«r</s>»"},
  };
  for (const auto& [row, setting, body, expected] : losses) {
    CAPTURE(row);
    CHECK_THAT(error(json(row), {printing(body)}),
               ContainsSubstring("rows.jsonl:1: ") && ContainsSubstring(setting));
    CHECK(shown(row, {printing(body), std::string(setting).replace(setting.find(": "), 2, "=")}) == expected);
  }
  CHECK(shown(answer_with("'content': 'r', 'note': 'x'"), {"data.ignore=['*']"}) == "<s>u:q</s>a:«r</s>»");
  CHECK(shown(answer_with("'content': 'r', 'note': 'x'"), {printing("{{ m.note }}{{ m.content }}")}) ==
        "u:q</s>a:«xr</s>»");
  CHECK_THAT(error(json(answer_with("'content': 'r', 'weight': 1, 'loss': false"))),
             ContainsSubstring("disagree"));

  const std::string sides = "'chosen': " + turns({"q", "r"}) + ", 'rejected': " + turns({"q", "w"}) + "}";
  CHECK_THAT(error(json("{'prompt': 'x', " + sides), {kDpo}), ContainsSubstring("data.ignore: [prompt]"));
}

TEST_CASE_METHOD(Chat, "white space, tags and other spellings are no loss") {
  const std::string row = chat({" q /fast", "<think>\n\n</think>\n<r> & s\n"});
  CHECK(shown(row, {printing("{{ m.content.split('</think>')[-1].replace('/fast', '') | trim | e }}")}) ==
        "u:q</s>a:«&lt;r&gt; &amp; s</s>»");
  CHECK(shown(chat({"q", "rar"}), {printing("{{ m.content | replace('r', 'ww') | upper }}")}) ==
        "u:Q</s>a:«WWAWW</s>»");
}

TEST_CASE_METHOD(Chat, "a template may remove reasoning from the history, but not from the last answer") {
  const std::string latest = printing("{{ m.content if loop.last else m.content.split('</think>')[-1] }}");
  const Strings thoughts{"q", "<think>x</think>r", "s", "<think>y</think>t"};
  CHECK(shown(chat(thoughts), {latest}) == "u:q</s>a:«r</s>»u:s</s>a:«<think>y</think>t</s>»");
  CHECK_THAT(log(), ContainsSubstring("1 row with reasoning in earlier answers"));
  CHECK(shown(chat(thoughts), {"data.reasoning=drop"}) == "<s>u:q</s>a:«r</s>»u:s</s>a:«t</s>»");
  CHECK(shown("{'prompt': 'q', 'completion': '<think>x</think> r'}",
              {"data.reasoning=drop", "tokenizer.chat_template=none"}) == "<s>q«r</s>»");
  CHECK_THAT(error(json(chat({"q", thoughts[1], "s"})), {latest}),
             ContainsSubstring("the reasoning \"x</think>\" of message 2, since other messages follow it"));
  CHECK_THAT(
      error(json(chat({"q", thoughts[1], "s", "t"})), {printing("{{ m.content.split('</think>')[-1] }}")}),
      ContainsSubstring("data.reasoning: drop"));
  CHECK(shown(asked("{'role': 'assistant', 'content': [{'type': 'thinking', 'thinking': 'x'}, {'type': "
                    "'text', 'value': 'r'}]}"),
              {printing("{{ '(' ~ m.thinking ~ ')' if m.thinking }}{{ m.content }}")}) ==
        "u:q</s>a:«(x)r</s>»");
}

TEST_CASE_METHOD(Chat, "calls and their results get what the template needs") {
  const std::string calls =
      "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}#{{ c.id }}{% "
      "endfor %}";
  const std::string strict = printing("{{ m.content.strip() }}" + calls + "{{ m.tool_call_id }}",
                                      "{% for t in tools or [] %}{{ t.function.name }};{% endfor %}");
  const std::string row = GENERATE(
      asked("{'role': 'assistant', 'content': null, 'tool_calls': [], 'function_call': {'name': 'f', "
            "'arguments': {'a': 1}}}, "
            "{'role': 'function', 'name': 'f', 'content': '7'}",
            "'functions': [{'name': 'f'}], "),
      asked("{'role': 'assistant', 'tool_calls': [{'id': null, 'name': 'f', 'parameters': {'a': 1}}]}, "
            "{'role': 'tool', 'content': 7}",
            "'tools': [{'name': 'f'}], "),
      asked(
          R"({'role': 'tool_call', 'content': '{\'name\': \'f\', \'arguments\': {\'a\': 1}}'}, {'role': 'tool_response', 'content': '7'})",
          "'tools': [{'type': 'function', 'function': {'name': 'f'}}], 'functions': [{'name': 'f'}], "),
      asked("{'role': 'assistant', 'content': [{'type': 'tool_use', 'name': 'f', 'input': {'a': 1}}]}, "
            "{'role': 'tool', 'content': '7'}",
            "'tools': [{'name': 'f'}], "));
  CHECK(shown(row, {strict}) == "f;u:q</s>a:«f{\"a\": 1}#call00001</s>»t:7call00001</s>");
  // As DeepSeek's, it prints calls only beside a null.
  CHECK(shown(row, {printing("{% if m.content is none %}" + calls + "{% else %}{{ m.content }}{% endif %}"),
                    "data.ignore=[tools]"}) == "u:q</s>a:«f{\"a\": 1}#call00001</s>»t:7</s>");
}

TEST_CASE_METHOD(Chat, "parallel calls keep their results") {
  const std::string ids = printing(
      "{{ m.content }}{% for c in m.tool_calls %}{{ c.name }}#{{ c.id }} {% endfor %}{{ m.tool_call_id }}");
  const auto call = [](const char* function) {
    return fmt::format("{{'role': 'tool_call', 'content': {}}}, ", function);
  };
  CHECK(shown(asked("{'role': 'assistant', 'content': 'r'}, " + call("{'name': 'f'}") +
                    call("{'name': 'g'}") + call("{'name': 'h', 'id': 'call00001'}") +
                    "{'role': 'tool', 'name': 'g', 'content': 'G'}, {'role': 'tool', 'content': 'F', "
                    "'tool_call_id': 'own'}, "
                    "{'role': 'tool', 'content': 'H'}"),
              {ids}) ==
        "u:q</s>a:«rf#own g#call00003 h#call00001 </s>»t:Gcall00003</s>t:Fown</s>t:Hcall00001</s>");
}

TEST_CASE_METHOD(Chat, "no header is trained, wherever the assistant speaks") {
  const std::string turn = "{% for m in messages %}<{{ m.role[0] }}>{{ m.content }}</s>{% endfor %}";
  const std::string source = GENERATE_COPY(values<std::string>({
      turn + "{{ '<a>' if add_generation_prompt and messages[-1].role == 'user' }}",
      turn + "{{ '<a>' if add_generation_prompt }}{{ raise_exception('Ask') if 'user' not in messages | "
             "map(attribute='role') }}",
      turn + "{{ '<a>' if add_generation_prompt }}{{ raise_exception('Ask') if add_generation_prompt and "
             "messages[-1].role != 'user' }}",
      "{% for m in messages %}{% if m.role == 'assistant' %}{% generation %}<a>{{ m.content }}</s>{% "
      "endgeneration %}"
      "{% else %}<{{ m.role[0] }}>{{ m.content }}</s>{% endif %}{% endfor %}{{ '<a>' if "
      "add_generation_prompt }}",
  }));
  const std::string messages =
      "'messages': [{'role': 'assistant', 'content': 'r'}, {'role': 'user', 'content': 'q'}, {'role': "
      "'assistant', "
      "'content': 's'}, {'role': 'assistant', 'content': 't'}]}";
  const std::string expected = "<a>«r</s>»<u>q</s><a>«s</s>»<a>«t</s>»";
  CHECK(shown("{" + messages, {with_template(source)}) == expected);
  CHECK(shown("{'system': 'y', " + messages, {with_template(source)}) == "<s>y</s>" + expected);
  // As GLM's, it ends a turn with the next role's marker.
  const std::string open = with_template(
      "{% for m in messages %}<{{ m.role[0] }}>{{ m.content }}{% endfor %}{{ '<a>' if add_generation_prompt "
      "}}");
  CHECK(shown("{" + messages, {open}) == "<a>«r<u>»q<a>«s»<a>«t»");
  CHECK(shown("{" + messages, {open, "data.train_on=messages"}) == "<a>«r<u>q»<a>«s»<a>«t»");
}

TEST_CASE_METHOD(Chat, "a message's own BOS or end token is not doubled") {
  CHECK(shown(chat({"<s>q", "r</s>\n", "s", "t</s></s>"})) == "<s>u:q</s>a:«r</s>»u:s</s>a:«t</s>»");
  CHECK_THAT(shown(chat({"q", "r<|im_end|></s>"}), {"tokenizer.chat_template=chatml"}),
             ContainsSubstring("\n«r<|im_end|>»\n"));
  const std::string plain =
      with_template("{% for m in messages %}{{ m.role[0] }}: {{ m.content }}\n{% endfor %}");
  CHECK(shown(chat({"<s>q", "r</s>", "s", "t"}), {plain}) == "u: <s>q\na:« r</s>\n»u: s\na:« t\n»");
  CHECK_THAT(log(), ContainsSubstring("closes with no token"));
}

TEST_CASE_METHOD(Chat, "a preview marks the trained tokens and counts the lengths") {
  std::string rows;
  for (const size_t length : {1, 2, 30, 99}) rows += json(chat({"q\n", std::string(length, 'r')})) + "\n";
  const Datasets data = load(rows, {"data.max_length=50"});
  const Tokenizer tokenizer = Tokenizer::load(folder.path());
  CHECK_THAT(preview_text(data, &tokenizer, 1, false),
             ContainsSubstring("Example 1: 10 tokens, 2 trained\n<s>u:q\n</s>a:⟦r</s>⟧\n") &&
                 !ContainsSubstring("Example 2") &&
                 ContainsSubstring("least 10, median 11, 95% up to 39, most 39\n") &&
                 ContainsSubstring("8 - 11            2 " + std::string(40, '#') + "\n") &&
                 ContainsSubstring("3 examples, 60 tokens, 36 trained; 0 truncated, 1 dropped"));
  CHECK_THAT(preview_text(load(R"({"input_ids": [7, 8, 9], "labels": [7, -100, 9]})"), nullptr, 9, false),
             ContainsSubstring("\n7 8 ⟦9⟧\n"));
}

}  // namespace
}  // namespace peftrun
