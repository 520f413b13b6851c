// What becomes of each of a row's own fields.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <nlohmann/json.hpp>

#include "character_fixture.hpp"
#include "data/prompts.hpp"
#include "data/readers/python_literal.hpp"

namespace peftrun {
namespace {

constexpr const char* kAll = "data.ignore=['*']";
constexpr const char* kNoTemplate = "tokenizer.chat_template=none";
const std::string kTurns = "[{'role': 'user', 'content': 'Why?'}, {'role': 'assistant', 'content': 'Rain'}]";
const std::string kOtherTurns =
    "[{'role': 'user', 'content': 'Why?'}, {'role': 'assistant', 'content': 'Sun'}]";
const std::string kChat = "{'messages': " + kTurns;
const std::string kShown = "<s>user:Why?</s>\nassistant:«Rain</s>»\n";

// Its template puts a newline after each EOS.
struct Fields : CharacterJob {
  Fields() {
    tokenizer_config =
        Json{{"bos_token", "<s>"},
             {"eos_token", "</s>"},
             {"chat_template",
              "<s>{% for m in messages %}{{ m.role }}:{{ m.content }}</s>{{ '\\n' }}{% endfor %}"
              "{{ 'assistant:' if add_generation_prompt }}"}}
            .dump();
  }

  std::string shown_as_is(const std::string& rows, const Strings& overrides = {}) const {
    const Dataset examples = load(rows, overrides).train;
    return marked(examples, examples.size() - 1);
  }

  std::string shown(const std::string& rows, const Strings& overrides = {}) const {
    return shown_as_is(json(rows), overrides);
  }
  std::string refusal(const std::string& rows, const Strings& overrides = {}) const {
    return error(json(rows), overrides);
  }
};

TEST_CASE_METHOD(Fields, "metadata, empty fields and repeats need no setting") {
  const std::string fields = GENERATE_COPY(values<std::string>({
      "'prompt': ' why?', 'category': 'Open QA'",
      "'prompt': 'why is that', 'prompt_id': 'f00d'",
      "'id': 'a b', 'source': 'Our Set 2.1', 'dataset': 'x', 'num_turns': 2, 'difficulty': 'very easy'",
      "'custom_instruction': false, 'model_name': 'm', 'avatarUrl': 'a.png', 'hash': [1, 2], 'views': 7",
      "'title': 'Why is the street wet today?', 'system_prompt': null, 'topic': 'Weather'",
      "'Unnamed: 0': '3', '__index_level_0__': 3, 'metadata': {'note': 'Any text at all.'}, 'tags': ['a b']",
      "'fetched': '2021-03-04 05:06:07', 'page': 'https://example.org/a', 'embedding': [0.5, 1]",
      "'reasoning': '', 'image': null, 'images': [], 'extra': {}, 'hints': ['', null], 'image_id': 'k'",
      "'label': true, 'weight': 1.0, 'kto_tag': 'True', 'score': 0, 'is_bad': false",
      "'tool_choice': 'auto', 'parallel_tool_calls': false, 'function_call': 'auto'",
      "'answer': 'rain', 'text': '[INST] Why? [/INST] Rain'",
      "'chosen': " + kTurns + ", 'rejected': " + kOtherTurns + ", 'score_chosen': 8.0",
  }));
  CHECK(shown(kChat + ", " + fields + "}") == kShown);
}

TEST_CASE_METHOD(Fields, "the fields that are not read are logged once, from any row and from the cache") {
  cache = folder.path() / "cache";
  const std::string rows =
      "{'text': 'a', 'url': 'u'}\n{'text': 'b', 'url': 'v', 'dump': 'CC-1', 'note': 'n'}\n";
  for (const bool is_cached : {false, true}) {
    load(json(rows), {"data.ignore=[Note]"});
    CHECK((log().find("in the cache") != std::string::npos) == is_cached);
    CHECK_THAT(log(), ContainsSubstring("fields that are not read: 'dump', 'note', 'url'\n"));
    CHECK(log().find("'url'") == log().rfind("'url'"));
  }
  CHECK_THAT(refusal(rows), ContainsSubstring("rows.jsonl:2: field 'note' would be lost"));
}

TEST_CASE_METHOD(Fields, "what may be content is refused in any row, with the setting that settles it") {
  const auto [name, value] = GENERATE(values<Case>({
      {"reasoning", "'Clouds burst.'"},
      {"zq", "'word'"},
      {"answer", "42"},
      {"choices", "['Rain', 'Snow']"},
      {"source", "'It rained all night long.'"},
      {"source", "'It rained all night long'"},
      {"source", "'下了一夜的雨。'"},
      {"subject", "'My street is wet, please explain.'"},
      {"final_answer", "'why'"},
      {"text", "'Rain fell on the hills.'"},
      {"context", "{'page': 'It poured.'}"},
      {"loss_mask", "[0, 1]"},
      {"train_turns", "[false, true]"},
      {"instruction", "'Be brief'"},
  }));
  const std::string rows = fmt::format("{0}}}\n{0}, '{1}': {2}}}", kChat, name, value);
  CHECK_THAT(refusal(rows), ContainsSubstring(fmt::format("rows.jsonl:2: field '{}' would be lost", name)) &&
                                ContainsSubstring(fmt::format("data.ignore: [{}]", name)));
  CHECK(shown(rows, {fmt::format("data.ignore=[{}]", name)}) == kShown);
  CHECK(shown(rows, {kAll}) == kShown);
}

TEST_CASE_METHOD(Fields, "an answer beside a text is a repeat only where the text ends with it") {
  CHECK(shown("{'text': 'Wet or dry? Wet.</s>', 'answer': 'wet'}") == "<s>«Wet or dry? Wet.</s>»");
  CHECK_THAT(refusal("{'text': 'Wet or dry?', 'answer': 'wet'}"),
             ContainsSubstring("'answer' would be lost"));
  CHECK_THAT(refusal("{'text': 'Wet or dry?', 'answer': 'dry'}"),
             ContainsSubstring("'answer' would be lost"));
}

TEST_CASE_METHOD(Fields, "a blank text is no example") {
  CHECK(load(json("{'text': ''}\n{'text': 'a'}\n{'text': ' \\n'}\n")).train.size() == 1);
}

TEST_CASE_METHOD(Fields, "fields are known by what they hold") {
  CHECK(shown("{'conversation': " + kTurns + "}") == kShown);
  CHECK(shown_as_is(R"({"prompt": "q", "completion": "[{\"from\": \"A\", \"value\": 5}]"})") ==
        R"(<s>q«[{"from": "A", "value": 5}]</s>»)");
  CHECK(shown_as_is(R"({"prompt": "q", "completion": "r", "contexts": "['a', 'b']"})") ==
        "<s>a\n\nb\n\nq«r</s>»");
}

TEST_CASE_METHOD(Fields, "dropping reasoning spares an answer that speaks of its tags") {
  const auto [given, kept] = GENERATE(values<Case>({
      {"It ends with </think>, always", "It ends with </think>, always"},
      {"Split at `</think>` first", "Split at `</think>` first"},
      {"Put it in <think> and </think> tags", "Put it in <think> and </think> tags"},
      {"<think>I close with </think> later</think>\\nOk", "Ok"},
      {"<think> let me see </think> ok", "ok"},
      {"Hm. </think> Use `<think>`", "Use `<think>`"},
  }));
  CHECK(shown(fmt::format("{{'prompt': 'q', 'completion': '{}'}}", given), {"data.reasoning=drop"}) ==
        fmt::format("<s>q«{}</s>»", kept));
}

TEST_CASE_METHOD(Fields, "other settings that settle a field") {
  const std::string row =
      "{'prompt': 'q', 'completion': 'r', 'thinking': 'hm', 'my hint': 'look', 'label': 0}";
  CHECK_THAT(refusal(row, {"data.ignore=[label]"}), ContainsSubstring(R"([label, "my hint", thinking])"));
  CHECK(shown(row, {"data.ignore=[label, my_hint]", "data.reasoning=drop"}) == "<s>q«r</s>»");
  const std::string composed =
      "data.train={path: " + file("a.jsonl", json(row)) + ", compose: {text: '{{ thinking }}'}}";
  CHECK(shown("", {composed, "data.ignore=[text]"}) == "<s>«hm</s>»");
  CHECK(shown("{'prompt': 'q', 'chosen': 'r', 'rejected': 'w'}", {"data.columns.completion=chosen"}) ==
        "<s>q«r</s>»");
  CHECK(shown(kChat + ", 'system': 'y'}", {"data.ignore=[system]"}) == kShown);
  CHECK(shown(kChat + ", 'text': 'other'}", {"data.ignore=[messages]"}) == "<s>«other</s>»");
  CHECK(shown("{'text': 'only'}", {"data.ignore=[text]"}) == "<s>«only</s>»");
}

TEST_CASE_METHOD(Fields, "bad answers, weights and media are refused unless they are named") {
  const auto [name, value, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"label", "false", "marks the answer as bad"},
      {"label", "0", "marks the answer as bad"},
      {"Label", "'False'", "marks the answer as bad"},
      {"label", "'no'", "marks the answer as bad"},
      {"labels", "[true, false]", "marks the answer as bad"},
      {"kto_tag", "false", "marks the answer as bad"},
      {"is_correct", "'0'", "marks the answer as bad"},
      {"reward", "-1.0", "marks the answer as bad"},
      {"feedback", "'thumbs_down'", "marks the answer as bad"},
      {"resolved", "false", "marks the answer as bad"},
      {"status", "'rejected'", "marks the answer as bad"},
      {"rejected", "true", "marks the answer as bad"},
      {"weight", "0", "cannot be weighted"},
      {"sample_weight", "'2.5'", "cannot be weighted"},
      {"image", "'0001.jpg'", "holds an image"},
      {"images", "[{}]", "holds an image"},
      {"audio", "{}", "holds an image"},
      {"video_url", "'https://example.org/v'", "holds an image"},
      {"file_name", "'a/b.WAV'", "holds an image"},
      {"scan", "{'bytes': null, 'path': 'p'}", "holds an image"},
  }));
  const std::string row = fmt::format("{}, '{}': {}}}", kChat, name, value);
  CHECK_THAT(refusal(row), ContainsSubstring(cause) && ContainsSubstring("data.ignore: [" + name + "]"));
  CHECK_THAT(refusal(row, {kAll}), ContainsSubstring(cause));
  CHECK(shown(row, {fmt::format("data.ignore=[{}]", name)}) == kShown);
}

TEST_CASE_METHOD(Fields, "a class is no verdict on the answer") {
  CHECK(shown("{'text': 'Dull', 'label': 0}") == "<s>«Dull</s>»");
  CHECK(shown("{'prompt': 'Dull', 'completion': 'negative', 'label': 'negative'}") ==
        "<s>Dull«negative</s>»");
  CHECK_THAT(refusal("{'text': 'Dull', 'label': false}"), ContainsSubstring("as bad"));
}

TEST_CASE_METHOD(Fields, "context and system prompts go in the prompt") {
  const std::string after = "<s>user:Why?\n\nWet</s>\nassistant:«Rain</s>»\n";
  const std::string before = "<s>user:Wet\n\nWhy?</s>\nassistant:«Rain</s>»\n";
  const std::string with_system = "<s>system:Be</s>\nuser:Why?</s>\nassistant:«Rain</s>»\n";
  const auto [row, expected] = GENERATE_COPY(values<Case>({
      {"{'instruction': 'Why?', 'context': 'Wet', 'response': 'Rain', 'category': 'qa'}", after},
      {"{'instruction': 'Why?', 'context': '', 'response': 'Rain'}", kShown},
      {"{'instruction': 'Why?', 'input': 'Wet', 'Context': 'Wet', 'output': 'Rain'}", after},
      {"{'instruction': '', 'input': 'Why?', 'passages': ['Wet'], 'output': 'Rain'}", after},
      {"{'instruction': 'Why?', 'input': 'Wet', 'output': 'Rain', 'text': 'Q: Why? I: Wet A: Rain'}", after},
      {kChat + ", 'context': 'Wet'}", before},
      {"{'prompt': 'Why?', 'completion': " + kTurns + ", 'document': 'Wet'}", before},
      {"{'prompt': 'Why?', 'completion': ' Rain', 'context': ['Wet', 'Cold']}",
       "<s>Wet\n\nCold\n\nWhy?« Rain</s>»"},
      {"{'system': 'Be', 'prompt': 'Why?', 'completion': 'Rain'}", with_system},
      {"{'id': 'a.1', 'system_prompt': 'Be', 'question': 'Why?', 'response': 'Rain'}", with_system},
      {kChat + ", 'system_prompt': 'Be'}", with_system},
      {"{'prompt': 'q', 'completion': 'r'}\n{'system': 'Be', 'prompt': 'q', 'completion': 'r'}",
       "<s>Be\n\nq«r</s>»"},
      {"{'system': 'Be', 'prompt': 'system:Be</s>a:', 'completion': 'r'}", "<s>system:Be</s>a:«r</s>»"},
  }));
  CHECK(shown(row) == expected);
}

TEST_CASE_METHOD(Fields, "context in pairs, without a template, and where it has no place") {
  const std::string pair = "{'context': 'Wet', 'prompt': 'Why?', 'chosen': ";
  CHECK(shown(pair + "'r', 'rejected': 'w'}", {kDpo}) == "<s>Wet\n\nWhy?«r</s>»|<s>Wet\n\nWhy?«w</s>»");
  CHECK_THAT(log(), ContainsSubstring("fields that go in the prompt: 'context'"));
  CHECK(shown(pair + kTurns + ", 'rejected': " + kOtherTurns + "}", {kDpo}) ==
        "<s>user:Wet\n\nWhy?</s>\nassistant:«Rain</s>»\n|<s>user:Wet\n\nWhy?</s>\nassistant:«Sun</s>»\n");
  const std::string lost = "field 'context' would be lost";
  CHECK_THAT(refusal(pair + "'Why? r', 'rejected': 'Why? w'}", {kDpo}), ContainsSubstring(lost));
  CHECK_THAT(refusal("{'context': 'Wet', 'text': 'a'}"), ContainsSubstring(lost));
  CHECK_THAT(refusal("{'context': 'Wet', 'prompt': '<s>user:', 'completion': 'r'}"), ContainsSubstring(lost));
  CHECK_THAT(refusal("{'system_prompt': 'Other', 'messages': [{'role': 'system', 'content': 'Be'}, " +
                     kTurns.substr(1) + "}"),
             ContainsSubstring("field 'system_prompt' would be lost"));

  const std::string row = "{'system': 'Be', 'context': 'Wet', 'prompt': 'q', 'completion': 'r'}";
  CHECK(shown(row, {kNoTemplate}) == "<s>Be\n\nWet\n\nq«r</s>»");
  CHECK(shown(row, {"data.format=completion", "data.ignore=[context]"}) == "<s>Be\n\nq«r</s>»");
  CHECK(shown(row, {kAll}) == "<s>q«r</s>»");
  CHECK(shown("{'prompt': 'q', 'context': 'Wet'}", {"data.columns.completion=context"}) == "<s>q«Wet</s>»");
  CHECK_THAT(shown("{'instruction': 'q', 'context': 'Wet', 'output': 'r'}", {kNoTemplate}),
             ContainsSubstring("### Input:\nWet\n"));
}

TEST_CASE_METHOD(Fields, "generation starts from the prompt that training had") {
  const std::string row = json("{'system': 'Be', 'context': 'Wet', 'prompt': 'q', 'completion': 'r'}");
  Ids trained = ids(load(row, {kNoTemplate}).train);
  trained.resize(trained.size() - 2);
  const Tokenizer tokenizer = Tokenizer::load(folder.path());
  const PromptRules rules{.encoding = {.tokenizer = &tokenizer, .vocabulary = limits.vocabulary}};
  CHECK(read_prompts(file("prompts.jsonl", row), {}, rules).at(0).ids == trained);
}

TEST_CASE_METHOD(Fields, "an adapter that was trained on chats makes turns of plain rows") {
  const std::string row = "{'prompt': 'Why?', 'completion': 'Rain'}";
  const std::string pair = "{'prompt': 'Why?', 'chosen': 'Rain', 'rejected': 'Sun'}";
  const Datasets plain = load(json(row));
  CHECK((plain.row_format == "completion" && !plain.is_chat));
  prefers_chat = true;
  const Datasets turns = load(json(row));
  CHECK((turns.row_format == "chat" && turns.is_chat));
  CHECK(shown(row) == kShown);
  CHECK_THAT(log(), ContainsSubstring("since the adapter was trained on chats"));
  CHECK(shown(pair, {kDpo}) == kShown + "|<s>user:Why?</s>\nassistant:«Sun</s>»\n");
  CHECK(shown(row, {"data.format=completion"}) == "<s>Why?«Rain</s>»");
  CHECK(shown(row, {kNoTemplate}) == "<s>Why?«Rain</s>»");
  CHECK(shown("{'prompt': 'user:q</s>', 'chosen': 'r', 'rejected': 'w'}", {kDpo}) ==
        "<s>user:q</s>«r</s>»|<s>user:q</s>«w</s>»");
  CHECK(shown("{'chosen': 'It is so', 'rejected': 'It is not'}", {kDpo}) ==
        "<s>It is« so</s>»|<s>It is« not</s>»");
}

TEST_CASE_METHOD(Fields, "text that has its BOS and EOS gets no others") {
  const auto [row, expected] = GENERATE(values<Case>({
      {"{'text': '<s>a</s>'}", "<s>«a</s>»"},
      {"{'text': '<s><s>a</s></s>'}", "<s>«a</s>»"},
      {R"({'text': '\n<s>a</s> \n'})", "<s>«\na</s> \n»"},
      {"{'text': 'a</s><s>b '}", "<s>«a</s><s>b </s>»"},
      {R"({'prompt': '<s>q</s>\n', 'completion': '<s>r</s>\n'})", "<s>q</s>\n«r</s>\n»"},
      {R"({'prompt': 'q</s>\n', 'completion': ''})", "<s>q</s>\n«</s>»"},
  }));
  CHECK(shown(row) == expected);
}

TEST_CASE_METHOD(Fields, "BOS and EOS once in pairs, and where the tokenizer adds both") {
  CHECK(shown(R"({'prompt': '<s>q', 'chosen': '<s>r</s>\n', 'rejected': 'w'})", {kDpo}) ==
        "<s>q«r</s>\n»|<s>q«w</s>»");
  Json tokenizer = Json::parse(tokenizer_json);
  Json& processor = tokenizer["post_processor"];
  processor["single"].push_back({{"SpecialToken", {{"id", "</s>"}, {"type_id", 0}}}});
  processor["special_tokens"]["</s>"] = {{"id", "</s>"}, {"ids", {1}}, {"tokens", {"</s>"}}};
  tokenizer_json = tokenizer.dump();
  CHECK(shown("{'text': '<s>a</s>'}") == "<s>«a</s>»");
  CHECK(shown("{'text': 'a'}") == "<s>«a</s>»");
}

TEST_CASE("a list is read as Python and NumPy print it") {
  const auto [literal, expected] = GENERATE(values<Case>({
      {R"([{'a': "it's", 'b': 'x\'"\n\\', 'c': None, 'd': (True, -1.5e-3,)}])",
       R"([{"a": "it's", "b": "x'\"\n\\", "c": null, "d": [true, -0.0015]}])"},
      {"[{'a': 1}\n {'a': array(['x', 'y'], dtype='<U1'), 'b': np.int64(3), 'c': nan}]",
       R"([{"a": 1}, {"a": ["x", "y"], "b": 3, "c": null}])"},
      {"[ 0.  1. 12.]", "[0, 1, 12]"},
      {R"(['\xa0\u200b\U0001f600é'])", R"(["\u00a0\u200b😀é"])"},
  }));
  CHECK(Json::parse(literal_as_json(literal).value()) == Json::parse(expected));
  for (const char* text : {"[1 2 ... 9]", "[Chapter 1]", "['a'] and more", "[{'a': 'b", "'a'", "{'a'}"})
    CHECK(!literal_as_json(text));
  CHECK(!literal_as_json(std::string(100'000, '[')));
}

TEST_CASE_METHOD(Fields, "messages in a cell are a conversation, and never text") {
  const std::string cell = GENERATE_COPY(values<std::string>({
      kTurns,
      " [{'content': 'Why?', 'role': 'user'}\n {'content': 'Rain', 'role': 'assistant'}]",
      json("[\n  {\n    'from': 'human', 'value': 'Why?'\n  },\n  {'from': 'gpt', 'value': 'Rain'}\n]"),
  }));
  std::string quoted;
  for (const char letter : cell) quoted.append(letter == '"' ? 2 : 1, letter);
  quoted = "\"" + quoted + "\"";
  const auto table = [&](const std::string& rows) { return "data.train=" + file("rows.csv", rows); };
  CHECK_THAT(error("", {table("text\n" + quoted)}), ContainsSubstring("field 'text' holds chat messages"));
  CHECK(shown_as_is(Json{{"messages", cell}}.dump()) == kShown);
  CHECK(shown_as_is(Json{{"chosen", cell}, {"rejected", cell}}.dump(), {kDpo}) == kShown + "|" + kShown);
}

TEST_CASE_METHOD(Fields, "an answer that is other JSON stays text") {
  CHECK(shown_as_is(Json{{"prompt", "q"}, {"completion", R"({"role": "cook", "content": 1})"}}.dump()) ==
        R"(<s>q«{"role": "cook", "content": 1}</s>»)");
}

}  // namespace
}  // namespace peftrun
