#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <numeric>

#include "load_fixture.hpp"

namespace peftrun {
namespace {

struct Shards : Job {
  std::string path = file("rows", numbered_rows(43, 0));

  std::string source(int index, int count, const std::string& keys = "") const {
    return fmt::format("{{path: '{}', shard: {{index: {}, count: {}}}, {}}}", path, index, count, keys);
  }
  Ids train(const std::string& sources) const {
    return row_numbers(load("", {"data.train=" + sources}).train);
  }
};

TEST_CASE_METHOD(Shards, "shards are disjoint, and together hold every row of the slice") {
  const int count = GENERATE(2, 7);
  Ids all;
  for (int index = 0; index < count; ++index) {
    const Ids shard = train(source(index, count, "split: '[3:]'"));
    CHECK(std::ssize(shard) == 40 / count + (index < 40 % count ? 1 : 0));
    CHECK(shard.back() - shard.front() > std::ssize(shard));  // It is no run of neighbours.
    all.insert(all.end(), shard.begin(), shard.end());
  }
  std::ranges::sort(all);
  Ids expected(40);
  std::iota(expected.begin(), expected.end(), 3);
  CHECK(all == expected);
}

TEST_CASE_METHOD(Shards, "a shard is the same wherever it is named, and a fraction samples it") {
  const Ids second = train(source(1, 4));
  const Datasets data = load("", {"data.train=" + source(0, 4), "data.eval=" + source(1, 4), "train.seed=5"});
  CHECK(row_numbers(data.eval) == second);
  const Ids sample = train(source(1, 4, "fraction: 0.3"));
  CHECK((sample.size() == 3 && std::ranges::includes(second, sample)));
  CHECK_THAT(error("", {"data.train=" + source(43, 50)}), ContainsSubstring("rows is 43; make fewer shards"));
}

}  // namespace
}  // namespace peftrun
