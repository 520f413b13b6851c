#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "chat_fixture.hpp"
#include "data/batching/mismatches.hpp"
#include "data/preview.hpp"

namespace peftrun {
namespace {

struct Labelled : Chat {
  static Strings under_kto(Strings overrides) {
    overrides.emplace_back("train.objective=kto");
    return overrides;
  }
  static std::string labelled(const std::string& label) {
    return "{'prompt': 'Q', 'completion': 'A', 'label': " + label + "}\n";
  }

  Datasets read(const std::string& rows, const Strings& overrides = {}) const {
    return load(json(rows), under_kto(overrides));
  }
  std::string refusal(const std::string& rows, const Strings& overrides = {}) const {
    return error(json(rows), under_kto(overrides));
  }

  // Each example behind + or -.
  std::string listed(const std::string& rows, const Strings& overrides = {}) const {
    const Dataset data = read(rows, overrides).train;
    std::string text;
    for (int64_t i = 0; i < data.size(); ++i) text += (data[i].is_bad() ? "-" : "+") + marked(data, i);
    return text;
  }
};

constexpr const char* kLabelledPair = "{'prompt': 'Q', 'chosen': 'A', 'rejected': 'B'}\n";

TEST_CASE_METHOD(Labelled, "labels are read as people save them") {
  for (const char* label : {"true", "1", "1.0", "'True'", "' TRUE '", "'1'", "'1,0'", "'Yes'", "'WAHR'"})
    CHECK(listed(labelled(label)) == "+<s>Q«A</s>»");
  for (const char* label : {"false", "0", "'False'", "'0.0'", "'no'", "'thumbs_down'"})
    CHECK(listed(labelled(label)) == "-<s>Q«A</s>»");
  for (const char* label : {"-1", "'-1'", "2", "0.5", "''", "null", "'maybe'", "'nan'", "[true]"})
    CHECK_THAT(refusal(labelled("true") + labelled(label)), ContainsSubstring(":2: field 'label' is "));

  const std::string table = file("t.csv", "Prompt;Completion;Label\r\nQ;A;TRUE\r\nQ;B;0\r\n");
  CHECK(listed("", {"data.train=" + table}) == "+<s>Q«A</s>»-<s>Q«B</s>»");
  CHECK(listed("{'prompt': 'Q', 'completion': 'A', 'ok': 0}", {"data.columns={label: ok}"}) ==
        "-<s>Q«A</s>»");
  CHECK_THAT(log(), !ContainsSubstring("not used"));
  const std::string stars = file("stars.jsonl", json("{'q': 'Q', 'stars': 4}\n{'q': 'R', 'stars': 2.5}"));
  CHECK(listed("", {"data.train={path: " + stars +
                    ", compose: {prompt: '{{ q }}', completion: A, label: '{{ stars | float > 3 }}'}}"}) ==
        "+<s>Q«A</s>»-<s>R«A</s>»");
}

TEST_CASE_METHOD(Labelled, "a label speaks of the completion, or of the last answer") {
  const std::string talk = turns({"Q", "A", "R", "B"});
  const std::string row = GENERATE_COPY(
      "{'messages': " + talk + ", 'label': false}",
      "{'completion': " + talk + ", 'prompt': 'Q', 'label': false}",
      "{'prompt': " + turns({"Q", "A", "R"}) +
          ", 'completion': [{'role': 'assistant', 'content': 'B'}], 'label': false}",
      std::string("{'instruction': 'R', 'output': 'B', 'history': [['Q', 'A']], 'kto_tag': false}"),
      std::string(
          "{'conversations': [{'from': 'human', 'value': 'Q'}, {'from': 'gpt', 'value': 'A'}, {'from': "
          "'human', 'value': 'R'}, {'from': 'gpt', 'value': 'B'}], 'kto_tag': false}"));
  CHECK(listed(row) == "-<s>u:Q</s>a:A</s>u:R</s>a:«B</s>»");
}

TEST_CASE_METHOD(Labelled, "a pair becomes a good and a bad example, which stay together") {
  CHECK(listed(kLabelledPair) == "+<s>Q«A</s>»-<s>Q«B</s>»");
  CHECK(listed("{'chosen': 'Q A', 'rejected': 'Q B'}") == "+<s>Q« A</s>»-<s>Q« B</s>»");
  CHECK(listed("{'chosen': " + turns({"Q", "A"}) + ", 'rejected': " + turns({"Q", "B"}) + "}") ==
        "+<s>u:Q</s>a:«A</s>»-<s>u:Q</s>a:«B</s>»");
  CHECK(listed(kLabelledPair, {"data.format=chat"}) == "+<s>u:Q</s>a:«A</s>»-<s>u:Q</s>a:«B</s>»");

  std::string rows = "{'prompt': 'Q', 'chosen': 'A', 'rejected': 'Too long'}\n";
  for (int i = 0; i < 10; ++i) rows += fmt::format("{{'prompt': '{}', 'chosen': 'A', 'rejected': 'B'}}\n", i);
  const Datasets data = read(rows, {"data.eval=3", "data.max_length=6"});
  CHECK(data.train_counts.dropped == 1);
  REQUIRE((data.eval.size() == 6 && data.eval.bad_examples() == 3));
  for (const int64_t i : {0, 2, 4}) CHECK(ids(data.eval, i)[1] == ids(data.eval, i + 1)[1]);
}

TEST_CASE_METHOD(Labelled, "rows that KTO cannot use are refused with a remedy") {
  CHECK_THAT(refusal("{'prompt': 'Q', 'completion': 'A'}"), ContainsSubstring("{label: FIELD}"));
  CHECK_THAT(refusal("{'text': 'Q', 'label': true}"), ContainsSubstring("a prompt and an answer apart"));
  CHECK_THAT(refusal(labelled("true, 'kto_tag': false")), ContainsSubstring("disagree"));
  CHECK_THAT(refusal(labelled("true"), {"data.ignore=[label]"}),
             ContainsSubstring("remove it from that list"));
  CHECK_THAT(refusal(labelled("true"), {"data.max_length=3", "data.too_long=split"}),
             ContainsSubstring("cannot be split"));
  CHECK_THAT(refusal("{'input_ids': [2, 3, 4, 5], 'position_ids': [0, 1, 0, 1], 'label': 1}"),
             ContainsSubstring("packs several"));
  CHECK_THAT(error(json(labelled("false"))), ContainsSubstring("train.objective: kto"));
  CHECK_THAT(error(json(kLabelledPair)), ContainsSubstring("kto"));
}

TEST_CASE_METHOD(Labelled, "the label reaches the cache, the fingerprint, duplicates and the preview") {
  cache = folder.path() / "cache";
  const std::string rows = labelled("true") + labelled("false") + labelled("'no'");
  const Datasets fresh = read(rows);
  CHECK(listed(rows, {"data.drop_duplicates=true"}) == "+<s>Q«A</s>»-<s>Q«A</s>»");
  CHECK(read(rows).train.fingerprint() == fresh.train.fingerprint());
  CHECK(read(labelled("true")).train.fingerprint() != read(labelled("false")).train.fingerprint());
  CHECK_THAT(preview_text(fresh, nullptr, 2, false),
             ContainsSubstring("Example 2, bad:") && ContainsSubstring("3 examples (1 good, 2 bad)"));
  CHECK(Json::parse(preview_json(fresh, nullptr, 2))["rows"][1]["label"] == false);
}

TEST_CASE_METHOD(Labelled, "a bad answer is never taken for the right one") {
  const std::string rows = "{'prompt': 'R', 'completion': 'B', 'label': false}\n" + labelled("true");
  const Datasets held =
      read(rows, {"data.eval=" + file("e.jsonl", json(rows)), "eval.scorers=[exact_match]"});
  REQUIRE(held.questions->size() == 1);
  CHECK(held.questions->front().answer == "A");
  const Datasets prompts = load(json(rows), {"train.objective=grpo", "grpo.rewards=[exact_match]"});
  CHECK((!(*prompts.train_rows)[0].has_answer && (*prompts.train_rows)[1].has_answer));
}

TEST_CASE_METHOD(Labelled, "a prompt row's blank answer is none, and its blank question is reported") {
  const Datasets prompts = load(json("{'question': 'Q', 'output': ''}\n{'question': ' ', 'output': 'A'}"),
                                {"train.objective=grpo", "grpo.rewards=[exact_match]"});
  CHECK(!(*prompts.train_rows)[0].has_answer);
  CHECK_THAT(log(), ContainsSubstring("1 row with a blank question (first at line 2)"));
}

TEST_CASE_METHOD(Labelled, "a prompt meets the answer before it, but not its own pair's") {
  const Dataset data = read(
                           "{'prompt': 'Q', 'chosen': 'A', 'rejected': 'B'}\n{'prompt': 'Long', 'chosen': "
                           "'C', 'rejected': 'Dd'}")
                           .train;
  const std::vector<int64_t> examples{0, 1, 2, 3};
  const Dataset mismatched = mismatch(data, examples, answer_donors(data, examples), /*max_length=*/6);
  CHECK(marked(mismatched, 0) == "<s>Q«Dd</s>»");
  CHECK(marked(mismatched, 1) == "<s>Q«C</s>»");
  CHECK(marked(mismatched, 2) == "<s>Long«A»");
  CHECK(marked(mismatched, 3) == "<s>Long«B»");
}

}  // namespace
}  // namespace peftrun
