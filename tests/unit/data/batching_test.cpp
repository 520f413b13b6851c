#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <numeric>

#include "config/sections/train.hpp"
#include "core/random.hpp"
#include "data/batching/batch_plan.hpp"
#include "data/batching/packing.hpp"
#include "data/batching/shared_prompts.hpp"

namespace peftrun {
namespace {

using Indices = std::vector<int64_t>;
using Ids = std::vector<int32_t>;

Dataset of_lengths(const Indices& lengths) {
  Dataset dataset;
  for (const int64_t length : lengths) {
    const Ids ids(length, 1);
    dataset.add({ids, ids});
  }
  return dataset;
}

Dataset of_random_lengths(int64_t count, int64_t longest) {
  Indices lengths(count);
  for (int64_t i = 0; i < count; ++i) lengths[i] = 2 + static_cast<int64_t>(derive_key(5, i) % (longest - 1));
  return of_lengths(lengths);
}

Indices range(int64_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

Indices sorted(Indices indices) {
  std::ranges::sort(indices);
  return indices;
}

Indices examples_of(const BatchPlan& plan, int64_t first_step, int64_t end_step) {
  Indices all;
  for (int64_t step = first_step; step < end_step; ++step)
    std::ranges::copy(plan.examples(step), std::back_inserter(all));
  return all;
}

TEST_CASE("9 rows in batches of 4 for 3 epochs are 9 steps and 27 rows") {
  const Dataset dataset = of_random_lengths(9, 8);
  const BatchPlan plan(dataset, {.batch_size = 4, .epochs = 3, .seed = 42}, true);
  CHECK(plan.steps() == 9);
  CHECK(plan.steps_per_epoch() == 3);
  CHECK(plan.examples(2).size() == 1);
  for (const int64_t first : {0, 3, 6}) CHECK(sorted(examples_of(plan, first, first + 3)) == range(9));
  CHECK(examples_of(plan, 0, 3) != examples_of(plan, 3, 6));
  CHECK(examples_of(plan, 0, 3) !=
        examples_of(BatchPlan(dataset, {.batch_size = 4, .epochs = 1, .seed = 7}, true), 0, 3));
  // A run can only be repeated while a seed keeps its order.
  CHECK(examples_of(plan, 0, 3) == Indices{5, 2, 0, 1, 8, 6, 7, 3, 4});
}

TEST_CASE("the number of steps") {
  const Dataset dataset = of_random_lengths(50, 8);
  CHECK(BatchPlan(dataset, {.batch_size = 1, .epochs = 1.1}, true).steps() == 55);
  CHECK(BatchPlan(dataset, {.batch_size = 16, .epochs = 1.3}, true).steps() == 6);
  CHECK(BatchPlan(dataset, {.batch_tokens = 1, .epochs = 1.1}, true).steps() == 55);
  CHECK(BatchPlan(dataset, {.batch_tokens = 40, .epochs = 1e-9}, true).steps() == 1);
  const BatchPlan endless(dataset, {.batch_size = 16, .epochs = 1, .max_steps = 2'000'000'000}, false);
  CHECK(endless.steps() == 2'000'000'000);
  CHECK(endless.examples(1'999'999'999) == Indices{48, 49});
}

TEST_CASE("batch_tokens fills a step greedily, with at least one example") {
  const Dataset dataset = of_lengths({4, 6, 3, 20, 5, 4, 2});
  const BatchPlan plan(dataset, {.batch_tokens = 10, .epochs = 1}, false);
  const std::vector<Indices> expected{{0, 1}, {2}, {3}, {4, 5}, {6}};
  REQUIRE(plan.steps() == 5);
  for (int64_t step = 0; step < 5; ++step) CHECK(plan.examples(step) == expected[step]);
}

TEST_CASE("shuffled token batches cover each epoch, in whatever order the steps are asked for") {
  const Dataset dataset = of_random_lengths(40, 30);
  const TrainConfig config{.batch_tokens = 50, .epochs = 6, .seed = 1};
  const BatchPlan plan(dataset, config, true);
  const Indices all = examples_of(plan, 0, plan.steps());
  REQUIRE(all.size() == 240);
  for (auto epoch = all.begin(); epoch != all.end(); epoch += 40)
    CHECK(sorted({epoch, epoch + 40}) == range(40));
  for (int64_t step = plan.steps() - 1; step >= 0; step -= 7) {
    CHECK(plan.examples(step) == BatchPlan(dataset, config, true).examples(step));
  }
}

TEST_CASE("a million epochs of token batches are counted without shuffling each") {
  const Dataset dataset = of_random_lengths(1 << 14, 30);  // Its orders come round after 256 epochs.
  const auto plan_of = [&](double epochs) {
    return BatchPlan(dataset, {.batch_tokens = 50, .epochs = epochs}, true);
  };
  const BatchPlan plan = plan_of(1e6);
  const int64_t cycle = plan_of(256).steps();
  CHECK(plan.steps() == 1'000'000 / 256 * cycle + plan_of(1'000'000 % 256).steps());
  const int64_t first = plan.steps_per_epoch();
  CHECK(examples_of(plan, 3000 * cycle - 2, 3000 * cycle) == examples_of(plan, cycle - 2, cycle));
  CHECK(sorted(examples_of(plan, 3000 * cycle, 3000 * cycle + first)) == range(1 << 14));
}

TEST_CASE("assigning to ranks uses each example once, within the micro-batch limit") {
  const auto [count, ranks] =
      GENERATE(table<int64_t, int>({{7, 3}, {1, 4}, {0, 2}, {100'000, 1}, {5000, 8}}));
  const Dataset dataset = of_random_lengths(count, 40);
  const Indices examples = range(count);
  const std::vector<MicroBatches> work = assign_to_ranks(dataset, examples, ranks, 32, 100);
  REQUIRE(std::ssize(work) == ranks);
  Indices assigned;
  int64_t misfits = 0;
  for (const MicroBatches& batches : work) {
    for (const Slots& slots : batches) {
      misfits += slots.empty() || (slots.size() > 1 && count_tokens(dataset, slots).tokens > 32);
      assigned.insert(assigned.end(), slots.begin(), slots.end());
    }
  }
  CHECK(misfits == 0);
  CHECK((sorted(assigned) == examples));
}

TEST_CASE("ranks are balanced by cost, and micro-batches are few and even") {
  const Dataset dataset = of_lengths({10, 10, 10, 10, 10, 30});
  // With a span of 1, the long example costs 930 and the others 110 each.
  CHECK(assign_to_ranks(dataset, range(6), 2, 100, 1) == std::vector<MicroBatches>{{{5}}, {{0, 1, 2, 3, 4}}});
  CHECK(assign_to_ranks(dataset, range(6), 2, 100, 1000) ==
        std::vector<MicroBatches>{{{4, 5}}, {{0, 1, 2, 3}}});
  CHECK(assign_to_ranks(dataset, range(4), 1, 30, 1000).at(0) == MicroBatches{{0, 2}, {1, 3}});
  CHECK(assign_to_ranks(dataset, range(6), 1, 25, 1000).at(0) == MicroBatches{{5}, {0, 3}, {1, 4}, {2}});
  CHECK(assign_to_ranks(of_lengths({3, 3, 2, 2, 2}), range(5), 1, 6, 1000).at(0) ==
        MicroBatches{{0, 1}, {2, 3, 4}});
}

TEST_CASE("packing restarts positions, and no label crosses a boundary") {
  Dataset dataset;
  dataset.add({Ids{10, 11, 12}, Ids{10, 11, 12}});
  dataset.add({Ids{20, 21, 22, 23}, Ids{20, kIgnoreLabel, 7, 23}});
  const Indices examples{1, 1, 0};
  const PackedBatch batch = pack(dataset, examples, Indices{2, 1}, 99);
  CHECK(batch.input_ids == Indices{10, 11, 12, 20, 21, 22, 23});
  CHECK(batch.positions == Indices{0, 1, 2, 0, 1, 2, 3});
  CHECK(batch.boundaries == Ids{0, 3, 7});
  CHECK(batch.label_positions == Indices{0, 1, 4, 5});
  CHECK(batch.label_ids == Indices{11, 12, 7, 23});
  CHECK(batch.token_keys.at(5) == derive_key(derive_key(99, 1), 2));
  CHECK(std::ranges::equal(std::span(batch.token_keys).subspan(3),
                           pack(dataset, examples, Indices{1}, 99).token_keys));
  CHECK(count_tokens(dataset, examples).tokens == 11);
  CHECK(count_tokens(dataset, examples).labels == 6);
  CHECK(dataset.total_labels() == 4);
}

TEST_CASE("a pair is assigned as one example, and packed as two sequences") {
  Dataset dataset;
  dataset.add({Ids{10, 11, 12, 10, 13}, Ids{kIgnoreLabel, 11, 12, 10, 13}, 3});
  dataset.add({Ids{20, 21, 20, 22}, Ids{20, 21, 20, 22}, 2});
  CHECK(assign_to_ranks(dataset, range(2), 1, 3, 100).at(0) == MicroBatches{{0}, {1}});
  const PackedBatch batch = pack(dataset, range(2), range(2), 99);
  CHECK(batch.positions == Indices{0, 1, 2, 0, 1, 0, 1, 0, 1});
  CHECK(batch.boundaries == Ids{0, 3, 5, 7, 9});
  CHECK(batch.label_positions == Indices{0, 1, 3, 5, 7});
  CHECK(batch.label_counts == Indices{2, 1, 1, 1});
  CHECK(dataset.total_labels() == 5);
}

TEST_CASE("a pair's sides share their opening tokens, until they differ or one is scored") {
  constexpr int32_t kNo = kIgnoreLabel;
  Dataset dataset;
  dataset.add({Ids{1, 2, 3, 4, 1, 2, 3, 5, 6}, Ids{kNo, kNo, kNo, 4, kNo, kNo, kNo, 5, 6}, 4});
  dataset.add({Ids{7, 8, 3, 4, 7, 9, 3, 5}, Ids{kNo, kNo, kNo, 4, kNo, kNo, kNo, 5}, 4});
  PackedBatch batch = pack(dataset, range(2), range(2), 99);
  share_prompts(batch);
  CHECK(batch.input_ids == Indices{1, 2, 3, 4, 3, 5, 6, 7, 8, 3, 4, 9, 3, 5});
  CHECK(batch.token_at_place == Indices{0, 1, 2, 3, 0, 1, 4, 5, 6, 7, 8, 9, 10, 7, 11, 12, 13});
  CHECK(batch.place_of_token == Indices{0, 1, 2, 3, 6, 7, 8, 9, 10, 11, 12, 14, 15, 16});
  CHECK(batch.label_positions == Indices{2, 4, 5, 9, 12});
  CHECK(batch.token_keys.size() == batch.input_ids.size());
}

TEST_CASE("a prompt is shared although the chosen side scores it") {
  constexpr int32_t kNo = kIgnoreLabel;
  Dataset dataset;
  dataset.add({Ids{1, 2, 3, 4, 1, 2, 3, 5}, Ids{1, 2, 3, 4, kNo, kNo, kNo, 5}, 4});
  PackedBatch batch = pack(dataset, range(1), range(1), 99);
  share_prompts(batch);
  CHECK(batch.input_ids == Indices{1, 2, 3, 4, 3, 5});
  CHECK(batch.label_positions == Indices{0, 1, 2, 4});
}

TEST_CASE("the fingerprint sees boundaries and labels") {
  CHECK(of_lengths({2, 3}).fingerprint() == of_lengths({2, 3}).fingerprint());
  CHECK(of_lengths({2, 3}).fingerprint() != of_lengths({3, 2}).fingerprint());
  Dataset masked;
  masked.add({Ids{1, 1}, Ids{kIgnoreLabel, 1}});
  CHECK(masked.fingerprint() != of_lengths({2}).fingerprint());
}

}  // namespace
}  // namespace peftrun
