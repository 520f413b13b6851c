#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "load_fixture.hpp"

namespace peftrun {
namespace {

TEST_CASE_METHOD(Job, "text rows end in one EOS, which is trained though it is also the pad token") {
  const Dataset rows = load("{\"text\": \"cab\"}\n{\"text\": \"c</s>\"}\n").train;
  CHECK(ids(rows) == Ids{0, 4, 5, 1});
  CHECK(labels(rows) == Ids{kSkip, 4, 5, 1});
  CHECK(labels(rows, 1) == Ids{kSkip, 4, 1});
  CHECK_THAT(log(), ContainsSubstring("rows.jsonl: 2 rows in the text format"));
}

TEST_CASE_METHOD(Job, "a token that reaches into the completion is trained") {
  const std::string row = R"({"prompt": "cca", "completion": "bc"})";
  CHECK(ids(load(row).train) == Ids{0, 4, 4, 5, 4, 1});
  CHECK(labels(load(row).train) == Ids{kSkip, kSkip, kSkip, 5, 4, 1});
  CHECK(labels(load(row, {"data.train_on=all"}).train) == Ids{kSkip, 4, 4, 5, 4, 1});
  CHECK(labels(load(R"({"prompt": "ab", "completion": ""})").train) == Ids{kSkip, kSkip, 1});
  CHECK_THAT(log(), ContainsSubstring("1 row with an empty completion"));
}

TEST_CASE_METHOD(Job, "tokens rows are taken as given, and need no tokenizer") {
  has_tokenizer = false;
  const Dataset rows = load(
                           "{\"input_ids\": [7, 8.0], \"attention_mask\": [1, 1]}\n"
                           "{\"input_ids\": [7, 8, 9], \"labels\": [-100, 3, -100]}")
                           .train;
  CHECK(labels(rows) == Ids{7, 8});
  CHECK(labels(rows, 1) == Ids{kSkip, 3, kSkip});
  CHECK(rows.total_labels() == 2);
  CHECK_THAT(error(R"({"text": "a"})"), ContainsSubstring("the model has no tokenizer.json"));
}

TEST_CASE_METHOD(Job, "every loss mask must allow a token") {
  const auto labels_with = [&](const std::string& fields, const Strings& overrides = {}) {
    return labels(load(R"({"input_ids": [5, 6, 7, 8], )" + fields + "}", overrides).train);
  };
  for (const std::string name : {"assistant_masks", "completion_mask", "loss_mask", "Label Mask"})
    CHECK(labels_with("\"" + name + "\": [0, false, 1.0, true]") == Ids{kSkip, kSkip, 7, 8});
  const std::string both = R"("completion_mask": [0, 0, 1, 1], "assistant_masks": "[0 1 1 0]")";
  CHECK(labels_with(both) == Ids{kSkip, kSkip, 7, kSkip});
  CHECK(labels_with(both, {"data.ignore=['*']"}) == Ids{kSkip, kSkip, 7, kSkip});
  CHECK(labels_with(both, {"data.train_on=all"}) == Ids{kSkip, 6, 7, kSkip});
  CHECK(labels_with(both, {"data.ignore=[assistant_masks]"}) == Ids{kSkip, kSkip, 7, 8});
  const std::string labelled = R"("labels": [5, 6, -100, 8], "completion_mask": [0, 0, 1, 1])";
  CHECK(labels_with(labelled) == Ids{kSkip, kSkip, kSkip, 8});
  CHECK(labels_with(labelled, {"data.ignore=['*']"}) == Ids{5, 6, kSkip, 8});
  CHECK(labels_with(R"("text": "x y", "token_type_ids": [0, 0, 0, 0], "length": 4, "loss_mask": null)") ==
        Ids{5, 6, 7, 8});
}

TEST_CASE_METHOD(Job, "padding is removed, and packed sequences are examples of their own") {
  const auto examples_of = [&](const std::string& fields) {
    const Dataset rows = load(R"({"input_ids": [1, 5, 6, 7, 1, 1], )" + fields + "}").train;
    std::vector<Ids> all(rows.size());
    for (int64_t i = 0; i < rows.size(); ++i) all[i] = ids(rows, i);
    return all;
  };
  using Examples = std::vector<Ids>;
  const std::string padded = R"("attention_mask": [0, 1, 1, 1, 1, 0])";
  CHECK(examples_of(padded) == Examples{{5, 6, 7, 1}});
  CHECK(examples_of(padded + R"(, "position_ids": [1, 0, 1, 2, 3, 1])") == Examples{{5, 6, 7, 1}});
  CHECK(examples_of(R"("attention_mask": [1, 1, 0, 1, 1, 1], "position_ids": [0, 1, 2, 3, 4, 5])") ==
        Examples{{1, 5, 7, 1, 1}});
  CHECK(examples_of(R"("position_ids": [0, 1, 0, 1, 0, 0])") == Examples{{1, 5}, {6, 7}});
  CHECK(examples_of(R"("seq_lengths": [2, 4])") == Examples{{1, 5}, {6, 7, 1, 1}});
  CHECK(examples_of(padded + R"(, "seq_lengths": [2, 2])") == Examples{{5, 6}, {7, 1}});
  CHECK(examples_of(padded + R"(, "seq_lengths": [3, 3])") == Examples{{5, 6}, {7, 1}});
  CHECK(examples_of(R"("attention_mask": [1, 1, 1, 2, 2, 0])") == Examples{{1, 5, 6}, {7, 1}});
  CHECK(labels(
            load(R"({"input_ids": [1, 5, 6], "labels": [1, -100, 6], "attention_mask": [0, 1, 1]})").train) ==
        Ids{kSkip, 6});
}

TEST_CASE_METHOD(Job, "a number is read as the file spells it") {
  CHECK(ids(load(R"({"prompt": 40, "completion": 4.00, "meta": {"completion": 0.4}})").train) ==
        Ids{0, 6, 7, 6, 8, 7, 7, 1});
}

TEST_CASE_METHOD(Job, "columns rename fields and steer detection, and a file can have its own") {
  const std::string alpaca = R"({"instruction": "c", "output": "a", "text": "b"})";
  const std::string others = "data.ignore=['*']";
  CHECK(ids(load(alpaca, {"data.columns={prompt: instruction, completion: output}", others}).train) ==
        Ids{0, 4, 2, 1});
  CHECK(ids(load(alpaca, {"data.format=text", "data.columns.prompt=q", others}).train) == Ids{0, 3, 1});
  CHECK_THAT(log(), ContainsSubstring("the column {prompt: q} is not used"));
  const std::string sources =
      fmt::format("data.train=[{0}, {{path: {0}, columns: {{text: output}}}}]", file("a", alpaca));
  const Dataset both = load("", {sources, "data.columns.text=instruction", others}).train;
  CHECK(ids(both, 0) == Ids{0, 4, 1});
  CHECK(ids(both, 1) == Ids{0, 2, 1});
}

TEST_CASE_METHOD(Job, "long rows are truncated or dropped, and counted") {
  const std::string rows =
      "{\"prompt\": \"c\", \"completion\": \"a\"}\n{\"prompt\": \"c\", \"completion\": \"aaa\"}\n"
      "{\"prompt\": \"cccc\", \"completion\": \"a\"}\n";
  CHECK(load(rows, {"data.max_length=4"}).train.size() == 1);
  CHECK_THAT(log(), ContainsSubstring(
                        "2 rows dropped for having more than data.max_length, 4 tokens (first at line 2)"));
  const Dataset cut = load(rows, {"data.max_length=4", "data.too_long=truncate"}).train;
  CHECK(cut.size() == 2);
  const RowCounts counts = load(rows, {"data.max_length=4", "data.too_long=truncate"}).train_counts;
  CHECK((counts.truncated == 1 && counts.dropped == 1));
  CHECK(labels(cut, 1) == Ids{kSkip, kSkip, 2, 2});
  CHECK_THAT(log(), ContainsSubstring("1 row truncated") &&
                        ContainsSubstring("1 row dropped for having no trained token"));
  CHECK_THAT(
      error(rows, {"data.max_length=2", "data.too_long=truncate"}),
      ContainsSubstring("job.yaml:3: data.train: no row is left") && ContainsSubstring("3 rows dropped"));
}

TEST_CASE_METHOD(Job, "a pair is one row, and max_length holds for each of its sides") {
  const std::string dpo = "train.objective=dpo";
  const std::string rows =
      "{\"prompt\": \"c\", \"chosen\": \"aaa\", \"rejected\": \"b\"}\n"
      "{\"prompt\": \"c\", \"chosen\": \"b\", \"rejected\": \"aaa\"}\n"
      "{\"prompt\": \"c\", \"chosen\": \"a\", \"rejected\": \"a\"}\n";
  const Dataset pairs = load(rows, {dpo}).train;
  CHECK(ids(pairs) == Ids{0, 4, 2, 2, 2, 1, 0, 4, 3, 1});
  CHECK(labels(pairs) == Ids{kSkip, kSkip, 2, 2, 2, 1, kSkip, kSkip, 3, 1});
  CHECK(pairs[0].rejected_start == 6);
  CHECK_THAT(log(), ContainsSubstring("1 row with the same chosen and rejected answer"));
  CHECK(load(rows, {dpo, "data.max_length=4"}).train.size() == 1);
  const Dataset cut = load(rows, {dpo, "data.max_length=4", "data.too_long=truncate"}).train;
  CHECK(ids(cut, 0) == Ids{0, 4, 2, 2, 0, 4, 3, 1});
  CHECK(ids(cut, 1) == Ids{0, 4, 3, 1, 0, 4, 2, 2});
  CHECK(cut[0].rejected_start == 4);
  CHECK(load(rows, {dpo, "data.eval=1"}).eval[0].is_pair());
  CHECK_THAT(error(R"({"prompt": "a", "completion": "b"})", {dpo}), ContainsSubstring("'chosen' is missing"));
  CHECK_THAT(error(R"({"text": "a"})", {dpo, "data.format=text"}),
             ContainsSubstring("this train.objective needs preference"));
}

TEST_CASE_METHOD(Job, "max_length follows the model's limit") {
  const std::string row = R"({"text": ")" + std::string(3000, 'c') + "\"}";
  CHECK(load(row).train[0].tokens() == 64);
  CHECK(load(row, {"data.max_length=100"}).train[0].tokens() == 100);
  CHECK_THAT(log(), ContainsSubstring("data.max_length: 100 is above the model's limit of 64"));
  limits.max_positions = 0;
  CHECK(load(row).train[0].tokens() == 2048);
}

TEST_CASE_METHOD(Job, "a long text is split into pieces that each start with BOS and the token before") {
  cache = folder.path() / "cache";
  for (int run = 0; run < 2; ++run) {
    const Datasets data = load(R"({"text": "acb40."})", {"data.max_length=5"});
    REQUIRE(data.train.size() == 2);
    CHECK((ids(data.train, 0) == Ids{0, 2, 4, 3, 6} && labels(data.train, 0) == Ids{kSkip, 2, 4, 3, 6}));
    CHECK((ids(data.train, 1) == Ids{0, 6, 7, 8, 1} && labels(data.train, 1) == Ids{kSkip, kSkip, 7, 8, 1}));
    CHECK((data.train_counts.split == 1 && data.train_counts.truncated == 0));
    CHECK_THAT(log(), ContainsSubstring("1 row split into 2 examples of at most data.max_length, 5 tokens"));
  }
}

TEST_CASE_METHOD(Job, "split keeps every label of a prompted row, and refuses a long pair") {
  const Strings split{"data.max_length=4", "data.too_long=split"};
  const Dataset pieces = load(R"({"prompt": "cccc", "completion": "aaa"})", split).train;
  CHECK(pieces.total_labels() == 4);
  CHECK_THAT(log(), ContainsSubstring(
                        "1 row split so that later trained tokens do not see the start of their prompt"));
  const std::string late = R"({"input_ids": [5, 6, 7, 8, 9], "loss_mask": [0, 0, 0, 0, 1]})";
  CHECK(ids(load(late, split).train) == Ids{8, 9});
  CHECK_THAT(error(late, {split[0]}), ContainsSubstring("no trained token within data.max_length"));
  CHECK_THAT(error(R"({"prompt": "c", "chosen": "aaa", "rejected": "b"})",
                   {split[0], split[1], "train.objective=dpo"}),
             ContainsSubstring("cannot be split"));
}

TEST_CASE_METHOD(Job, "a row's pieces are held out together") {
  std::string rows;
  for (int i = 10; i < 20; ++i) rows += fmt::format("{{\"input_ids\": [{0}, {0}, {0}, {0}]}}\n", i);
  const Datasets data = load(rows, {"data.max_length=2", "data.eval=0.3"});
  CHECK((data.train.size() == 21 && data.eval.size() == 9));
  for (const int32_t held : row_numbers(data.eval))
    CHECK(std::ranges::count(row_numbers(data.train), held) == 0);
  CHECK_THAT(error(rows, {"data.max_length=2", "data.eval=10"}), ContainsSubstring("10 of 10 usable rows"));
}

TEST_CASE_METHOD(Job, "a hold-out is seeded, apart from the training rows, and what evaluation gets") {
  const std::string rows = numbered_rows(100);
  const Datasets split = load(rows, {"data.eval=0.29"});
  const Ids held = row_numbers(split.eval);
  CHECK(held.size() == 29);
  Ids all;
  std::ranges::merge(held, row_numbers(split.train), std::back_inserter(all));
  CHECK(all == row_numbers(load(rows).train));
  CHECK(row_numbers(load(rows, {"data.eval=29", "train.seed=1"}).eval) != held);
  CHECK(load(rows, {"data.eval=0.001"}).eval.size() == 1);
  CHECK_THAT(error(rows, {"data.eval=100"}), ContainsSubstring("leaves nothing to train on"));

  Ids short_held = held;
  std::erase_if(short_held, [](int32_t number) { return number % 10 == 0; });
  REQUIRE(short_held != held);
  const std::string fewer = fmt::format("data.eval={}", short_held.size());
  CHECK(row_numbers(load(rows, {fewer, "data.max_length=2", "data.too_long=drop"}).eval) == short_held);

  purpose = Purpose::kEvaluate;
  CHECK(row_numbers(load(rows, {"data.eval=29"}).eval) == held);
  CHECK(load(rows).eval.size() == 100);
  CHECK(load(rows).train.empty());
  CHECK(load("not read", {"data.eval=" + file("eval.jsonl", numbered_rows(3))}).eval.size() == 3);
}

TEST_CASE_METHOD(Job, "neither the rows nor the first error depend on the threads") {
  const std::string rows = numbered_rows(9000);
  const std::string expected = load(rows).train.fingerprint();
  threads = 5;
  CHECK(load(rows).train.fingerprint() == expected);
  CHECK_THAT(error(rows + "{}\n{}\nx\n" + rows),
             ContainsSubstring("rows.jsonl:9001: field 'input_ids' is missing"));
}

TEST_CASE_METHOD(Job, "a bad file gives the place and the cause") {
  const std::string good = "{\"text\": \"a\"}\n";
  const auto [rows, message] = GENERATE_COPY(values<Case>({
      {"\n", "rows.jsonl: the file has no rows"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"},
      {good + "\n{\"text\": \"a", "rows.jsonl:3: the JSON ends too early, as if it was cut off"},
      {good + "{\"text\": \"caf\xe9\"}", "UTF-8"},
      {R"({"question": "a", "answer": "b"})", "rows.jsonl:1: the row has 'answer', 'question', but no text"},
      {R"({"prompt": "a", "answer": "b"})", "name the right one with data.columns: {completion: FIELD}"},
      {good + R"({"body": "a"})", "rows.jsonl:2: field 'text' is missing: the row has 'body'"},
      {good + R"({"text": null})", "field 'text' is null"},
      {R"({"text": ["a"]})", "field 'text' is a list"},
      {R"({"messages": [], "text": "a"})", "field 'messages' holds no messages"},
      {R"({"prompt": "a", "chosen": "b", "rejected": "c"})", "the preference format"},
      {good + R"({"text": [{"role": "user"}]})", "holds chat messages"},
      {R"({"input_ids": [1, 10000]})", "has 10000 at index 1, outside the model's vocabulary of 0 to 9999"},
      {R"({"input_ids": [-100, 1]})", "field 'input_ids' has -100 at index 0"},
      {R"({"input_ids": [1, 2], "labels": [1, -1]})", "field 'labels' has -1 at index 1"},
      {R"({"input_ids": [1, 2], "labels": [2]})", "one label for each token"},
      {R"({"input_ids": [[1, 2]]})", "a flat list of whole numbers"},
      {R"({"input_ids": [1, 2.5]})", "has 2.5 at index 1"},
      {R"({"input_ids": []})", "no row is left"},
      {R"({"input_ids": [1, 2], "attention_mask": [1]})",
       "'attention_mask' has 1 entries, but 'input_ids' has 2"},
      {R"({"input_ids": [1, 2], "loss_mask": [1, 1, 0]})", "'loss_mask' has 3 entries"},
      {R"({"input_ids": [1, 2], "loss_mask": [1, 0.5]})", "tokens cannot be weighted"},
      {R"({"input_ids": [1, 2], "loss_mask": [[1, 1]]})", "not a flat list of numbers"},
      {R"({"input_ids": [1, 2], "seq_lengths": [1, 2]})", "adds up to 3"},
      {R"({"input_ids": [1, 2], "position_ids": [0, 5]})", "skips ahead at index 1"},
      {R"({"input_ids": [1, 2], "mask": [true, false]})", "field 'mask' would be lost"},
      {R"({"input_ids": [1, 2], "output_ids": [3]})", "field 'output_ids' would be lost"},
      {R"({"input_ids": [1, 2], "prompt_length": 1})", "field 'prompt_length' would be lost"},
      {R"({"input_ids": [1, 2], "pixel_values": [[0.5]]})", "holds an image"},
  }));
  CHECK_THAT(error(rows), ContainsSubstring(message));
}

TEST_CASE_METHOD(Job, "a tokenizer that does not fit") {
  limits.vocabulary = 5;
  CHECK_THAT(error(R"({"text": "ab"})"), ContainsSubstring("the tokenizer gives id 5"));
  tokenizer_config = "{}";
  CHECK_THAT(error(R"({"text": "a"})"), ContainsSubstring("names no EOS"));
}

}  // namespace
}  // namespace peftrun
