// What must hold for any data and any settings, on seeded cases.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <map>
#include <numeric>
#include <tuple>

#include "../draws.hpp"
#include "config/sections/train.hpp"
#include "core/files/scratch_folder.hpp"
#include "data/batching/batch_plan.hpp"
#include "data/batching/packing.hpp"
#include "data/cache/token_file.hpp"
#include "data/cache/token_record.hpp"
#include "data/formats/long_examples.hpp"
#include "data/readers/csv_records.hpp"

namespace peftrun {
namespace {

using Indices = std::vector<int64_t>;

Dataset draw_dataset(Draws& draw) {
  Dataset dataset;
  const bool has_pairs = draw.flag();
  const int64_t longest = draw.one_of({4, 12, 60});
  for (int64_t rows = draw.between(1, 30); rows > 0; --rows) {
    std::vector<int32_t> ids(draw.between(4, longest));
    for (int32_t& id : ids) id = static_cast<int32_t>(draw.between(0, 99));
    std::vector<int32_t> labels = ids;
    for (int32_t& label : labels) label = draw.flag() ? label : kIgnoreLabel;
    dataset.add({ids, labels, has_pairs ? draw.between(2, std::ssize(ids) - 2) : 0});
  }
  return dataset;
}

// For each token's dropout key: its id, its position, and the label that its output predicts.
using Work = std::multimap<uint64_t, std::tuple<int64_t, int64_t, int64_t>>;

void add_work(const PackedBatch& batch, Work& work) {
  Indices labels(batch.input_ids.size(), kIgnoreLabel);
  for (size_t i = 0; i < batch.label_positions.size(); ++i)
    labels.at(batch.label_positions[i]) = batch.label_ids.at(i);
  for (size_t i = 0; i < labels.size(); ++i)
    work.insert({batch.token_keys.at(i), {batch.input_ids[i], batch.positions.at(i), labels[i]}});
}

}  // namespace

TEST_CASE("any plan uses each example once an epoch, in full steps, whichever step is asked for first") {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Draws draw(seed);
    const Dataset dataset = draw_dataset(draw);
    const int64_t epochs = draw.between(1, 3);
    TrainConfig config;
    config.epochs = static_cast<double>(epochs);
    config.seed = draw.between(0, 1000);
    config.batch_size = draw.between(1, 9);
    if (draw.flag()) config.batch_tokens = draw.between(1, 150);
    const int64_t limit = config.batch_tokens.value_or(config.batch_size);
    const auto size_of = [&](const Indices& examples) {
      return config.batch_tokens ? count_tokens(dataset, examples).tokens : std::ssize(examples);
    };
    const bool shuffle = draw.flag();
    const BatchPlan plan(dataset, config, shuffle);
    const BatchPlan resumed(dataset, config, shuffle);

    Indices every(dataset.size());
    std::iota(every.begin(), every.end(), 0);
    int64_t step = 0;
    for (int64_t epoch = 0; epoch < epochs; ++epoch) {
      Indices seen;
      for (Indices before; seen.size() < every.size(); ++step) {
        const Indices examples = plan.examples(step);
        REQUIRE((examples.size() == 1 || (!examples.empty() && size_of(examples) <= limit)));
        REQUIRE((before.empty() || size_of(before) + size_of({examples[0]}) > limit));
        seen.insert(seen.end(), examples.begin(), examples.end());
        before = examples;
      }
      if (shuffle) std::ranges::sort(seen);
      REQUIRE(seen == every);
    }
    REQUIRE(step == plan.steps());
    for (int i = 0; i < 5; ++i) {
      const int64_t any = draw.between(0, step - 1);
      REQUIRE(resumed.examples(any) == BatchPlan(dataset, config, shuffle).examples(any));
    }
  }
}

TEST_CASE("any ranks and micro-batches do the same work on each token as one batch does") {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Draws draw(seed);
    const Dataset dataset = draw_dataset(draw);
    Indices examples(draw.between(1, 20));
    for (int64_t& example : examples) example = draw.between(0, dataset.size() - 1);
    Slots all(examples.size());
    std::iota(all.begin(), all.end(), 0);
    Work expected;
    const PackedBatch whole = pack(dataset, examples, all, seed);
    add_work(whole, expected);
    REQUIRE(std::ssize(whole.label_ids) == count_tokens(dataset, examples).labels);

    const int64_t limit = draw.between(1, 120);
    const auto ranks = static_cast<int>(draw.between(1, 9));
    Work work;
    for (const MicroBatches& batches :
         assign_to_ranks(dataset, examples, ranks, limit, draw.between(1, 500))) {
      for (const Slots& slots : batches) {
        const PackedBatch batch = pack(dataset, examples, slots, seed);
        REQUIRE((slots.size() == 1 || (!slots.empty() && std::ssize(batch.input_ids) <= limit)));
        add_work(batch, work);
      }
    }
    REQUIRE((work == expected));
  }
}

TEST_CASE("any examples come back from a token file") {
  const ScratchFolder folder;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    Draws draw(seed);
    const Dataset dataset = draw_dataset(draw);
    const std::string key = std::string(62, 'a') + std::to_string(10 + seed);
    TokenFileWriter writer(folder.path(), key);
    for (int64_t i = 0; i < dataset.size(); ++i) {
      const std::string caution(i % 7, '!');
      writer.append(TokenRecord{.line = i, .caution = caution, .example = dataset[i]}.serialize());
    }
    writer.finish();
    const TokenFile file = TokenFile::find(folder.path(), key).value();
    std::string_view rest = file.records;
    for (int64_t i = 0; i < dataset.size(); ++i, rest.remove_prefix(TokenRecord::size_at(rest))) {
      const TokenRecord record = TokenRecord::at(rest);
      REQUIRE((record.line == i && record.caution == std::string(i % 7, '!')));
      REQUIRE(record.example.rejected_start == dataset[i].rejected_start);
      REQUIRE(std::ranges::equal(record.example.input_ids, dataset[i].input_ids));
      REQUIRE(std::ranges::equal(record.example.labels, dataset[i].labels));
    }
    REQUIRE(rest.empty());
  }
}

TEST_CASE("any split trains each label once, in order, behind the token that came before it") {
  using Predictions = std::vector<std::pair<int32_t, int32_t>>;
  const auto add_predictions = [](const Example& example, Predictions& labels) {
    for (int64_t i = 1; i < example.tokens(); ++i) {
      if (example.labels[i] != kIgnoreLabel) labels.emplace_back(example.input_ids[i - 1], example.labels[i]);
    }
  };
  for (uint64_t seed = 0; seed < 500; ++seed) {
    CAPTURE(seed);
    Draws draw(seed);
    EncodedExample row;
    const bool is_masked = draw.flag();
    for (int64_t tokens = draw.between(2, 50); tokens > 0; --tokens) {
      row.input_ids.push_back(static_cast<int32_t>(draw.between(0, 3)));
      row.labels.push_back(is_masked && draw.flag() ? kIgnoreLabel : static_cast<int32_t>(tokens));
    }
    Predictions expected;
    add_predictions(row.example(), expected);
    const int64_t max_length = draw.between(2, 12);
    const std::string records = make_records(row, {max_length, TooLong::kSplit, false, 0}, {});
    REQUIRE(TokenRecord::row_size_at(records + records) == records.size());
    Predictions labels;
    for (std::string_view rest = records; !rest.empty(); rest.remove_prefix(TokenRecord::size_at(rest))) {
      const TokenRecord record = TokenRecord::at(rest);
      REQUIRE(record.example.tokens() <= max_length);
      REQUIRE(record.is_dropped() != record.example.is_scorable());
      add_predictions(record.example, labels);
    }
    REQUIRE(labels == expected);
  }
}

TEST_CASE("any cells come back from a CSV file") {
  const ScratchFolder folder;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Draws draw(seed);
    const std::string delimiter = draw.one_of({",", ";", "\t", "|"});
    const std::string line_end = draw.one_of({"\n", "\r\n", "\r"});
    std::vector<std::vector<std::string>> table(draw.between(1, 5), {"first"});
    std::string text;
    for (std::vector<std::string>& row : table) {
      text += row[0];
      for (int64_t cells = draw.between(0, 4); cells > 0; --cells) {
        std::string& cell = row.emplace_back();
        std::string quoted;
        for (int64_t letters = draw.between(0, 5); letters > 0; --letters) {
          const std::string letter = draw.one_of({"a", " ", "\"", "\n", ",", ";", "\t", "|", "\\", "é"});
          cell += letter;
          quoted += letter == "\"" ? "\"\"" : letter;
        }
        const bool is_bare = cell.find_first_of("\"\n" + delimiter) == std::string::npos && draw.flag();
        const char* mark = is_bare ? "" : "\"";
        text.append(delimiter).append(mark).append(quoted).append(mark);
      }
      if (&row != &table.back() || draw.flag()) text += line_end;
    }
    CsvRecords records(folder.write("table", text), delimiter);
    for (const std::vector<std::string>& row : table) REQUIRE(records.next().value().cells == row);
    REQUIRE(!records.next());
  }
}

}  // namespace peftrun
