// What the memory plan relies on to be an upper bound.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstring>

#include "../draws.hpp"
#include "config/sections/train.hpp"
#include "core/units.hpp"
#include "data/batching/shared_prompts.hpp"
#include "device/host_arena.hpp"
#include "planner/data_shape.hpp"

namespace peftrun {
namespace {

int64_t resident_bytes(char* start, const char* end) {
  std::vector<unsigned char> pages((end - start) / ::getpagesize());
  REQUIRE(::mincore(start, end - start, pages.data()) == 0);
  return ::getpagesize() * std::ranges::count_if(pages, [](unsigned char page) { return (page & 1U) != 0; });
}

void add_row(Dataset& data, int64_t length) {
  const std::vector<int32_t> ids(length, 1);
  data.add({ids, ids});
}

}  // namespace

TEST_CASE("the host arena gives back holes that no block fits, and keeps the blocks beside them") {
  HostArena arena;
  const auto filled = [&](int64_t bytes) {
    return static_cast<char*>(std::memset(arena.allocate(bytes), 7, bytes));
  };
  char* const first = filled(40 * kMiB);
  char* const kept = filled(kMiB);
  arena.free(first);
  char* const larger = filled(41 * kMiB);
  REQUIRE(larger < kept);
  CHECK(resident_bytes(larger, first + 40 * kMiB) < 50 * kMiB);
  CHECK(std::count(kept, kept + kMiB, 7) == kMiB);
}

TEST_CASE("a step takes more sweeps until none is over its limits") {
  CHECK(count_passes({{5, 5, 5}, {9}}, 8, 15) == 1);
  CHECK(count_passes({{5, 5, 5}, {9}}, 2, 15) == 2);
  CHECK(count_passes({{5, 5, 5}, {9}}, 8, 14) == 2);
  CHECK(count_passes({{9}, {8, 1, 8, 1}}, 8, 10) == 3);
  CHECK(count_passes({{30, 30}, {}}, 8, 10) == 2);
}

TEST_CASE("the tokens that a pair is planned to share are those that it does") {
  int64_t most = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Draws draw(seed);
    const int64_t chosen = draw.between(2, 8);
    std::vector<int32_t> ids(chosen + draw.between(2, 8));
    std::vector<int32_t> labels(ids.size());
    for (int32_t& id : ids) id = draw.between(0, 9) == 0 ? 1 : 0;
    for (int32_t& label : labels) label = draw.between(0, 4) == 0 ? 1 : kIgnoreLabel;
    Dataset data;
    data.add({ids, labels, chosen});
    const std::vector<int64_t> only{0};
    PackedBatch batch = pack(data, only, only, 0);
    share_prompts(batch);
    REQUIRE(shared_tokens(data[0]) == std::ssize(ids) - std::ssize(batch.input_ids));
    most = std::max(most, shared_tokens(data[0]));
  }
  CHECK(most > 3);
}

TEST_CASE("a short run is planned by all its steps, and an endless one by its largest") {
  Datasets data;
  for (int64_t length = 2; length < 42; ++length) add_row(data.train, length);
  TrainConfig config{.batch_size = 2, .epochs = 3};
  const Workload few = DataShape::of(data, config, /*shuffle=*/true).train;
  CHECK((few.is_whole && few.steps.size() == 60));

  config.epochs = 1e9;
  const Workload many = DataShape::of(data, config, /*shuffle=*/true).train;
  CHECK(!many.is_whole);
  CHECK(std::ranges::any_of(many.steps, [](const std::vector<ExampleShape>& step) {
    return step.front().lengths.tokens() + step.back().lengths.tokens() == 40 + 41;
  }));
}

}  // namespace peftrun
