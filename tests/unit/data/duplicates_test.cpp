#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "load_fixture.hpp"

namespace peftrun {
namespace {

constexpr const char* kDropDuplicates = "data.drop_duplicates=true";

TEST_CASE_METHOD(Job, "duplicates are counted, and dropped only if asked, also from the cache") {
  cache = folder.path() / "cache";
  const std::string rows = "{\"input_ids\": [7]}\n" + numbered_rows(3) + numbered_rows(3, 1) +
                           "{\"input_ids\": [1, 1], \"labels\": [-100, 2]}\n";
  const Datasets kept = load(rows);
  CHECK((row_numbers(kept.train) == Ids{0, 1, 2, 1, 2, 3, 1} && kept.train_counts.duplicates == 2));
  CHECK_THAT(log(), ContainsSubstring("2 duplicate rows kept") &&
                        ContainsSubstring("rows.jsonl:5, which equals") &&
                        ContainsSubstring("rows.jsonl:3)"));
  const Datasets unique = load(rows, {kDropDuplicates});
  CHECK((row_numbers(unique.train) == Ids{0, 1, 2, 3, 1} && unique.train_counts.duplicates == 2));
  CHECK_THAT(log(), ContainsSubstring("2 duplicate rows dropped"));

  const std::string twice = "data.train={path: " + file("twice.jsonl", rows) + ", fraction: 2}";
  CHECK(load("", {twice, kDropDuplicates}).train.size() == 10);
}

TEST_CASE_METHOD(Job, "a split row is a duplicate only as a whole") {
  const std::string rows =
      "{\"input_ids\": [3, 4, 5]}\n{\"input_ids\": [3, 4, 6]}\n{\"input_ids\": [3, 4]}\n{\"input_ids\": [3, "
      "4, 5]}\n";
  const Datasets data = load(rows, {"data.max_length=2", kDropDuplicates});
  CHECK((row_numbers(data.train) == Ids{3, 4, 3, 4, 3} && data.train_counts.duplicates == 1));
}

TEST_CASE_METHOD(Job, "a held-out share of data with duplicates") {
  const std::string rows = numbered_rows(20) + numbered_rows(20);
  const auto count_trained = [](const Datasets& data) {
    const Ids trained = row_numbers(data.train);
    return std::ranges::count_if(row_numbers(data.eval),
                                 [&](int32_t held) { return std::ranges::count(trained, held) > 0; });
  };
  const Datasets leaky = load(rows, {"data.eval=25%"});
  CHECK((leaky.eval.size() == 10 && leaky.overlap > 0 && leaky.overlap == count_trained(leaky)));
  CHECK_THAT(log(),
             ContainsSubstring(fmt::format("warning: {} of 10 held-out rows are in the", leaky.overlap)));

  const Datasets clean = load(rows, {"data.eval=25%", kDropDuplicates});
  CHECK((clean.eval.size() == 5 && clean.train.size() == 15 && count_trained(clean) == 0 &&
         clean.overlap == 0));
  CHECK(row_numbers(clean.eval) == row_numbers(load(numbered_rows(20), {"data.eval=25%"}).eval));
  CHECK_THAT(log(), !ContainsSubstring("warning") && !ContainsSubstring("duplicate"));
}

TEST_CASE_METHOD(Job, "rows of an evaluation file are not trained on once duplicates are dropped") {
  const std::string held = "data.eval=" + file("held.jsonl", numbered_rows(3, 3) + numbered_rows(1, 5));
  const Datasets leaky = load(numbered_rows(5), {held});
  CHECK((leaky.overlap == 2 && leaky.train_counts.duplicates == 0 && leaky.eval_counts.duplicates == 1));
  CHECK_THAT(log(), ContainsSubstring("2 of 4 held-out rows") &&
                        ContainsSubstring("held.jsonl:1, which equals") &&
                        ContainsSubstring("rows.jsonl:4)"));

  const Datasets clean = load(numbered_rows(5), {held, kDropDuplicates});
  CHECK((row_numbers(clean.train) == Ids{0, 1, 2} && row_numbers(clean.eval) == Ids{3, 4, 5}));
  CHECK_THAT(log(), ContainsSubstring("2 rows dropped for being in data.eval"));
  CHECK_THAT(error(numbered_rows(2, 3), {held, kDropDuplicates}), ContainsSubstring("none is left"));
  purpose = Purpose::kEvaluate;
  CHECK(row_numbers(load(numbered_rows(5), {held, kDropDuplicates}).eval) == Ids{3, 4, 5});
}

}  // namespace
}  // namespace peftrun
