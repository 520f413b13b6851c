#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <set>

#include "data/glob.hpp"
#include "load_fixture.hpp"

namespace peftrun {
namespace {

struct Sources : Job {
  // A file whose rows are numbered from `first`.
  void put(const std::string& name, int first, int count = 1) const {
    file(name, numbered_rows(count, first));
  }

  // `@` stands for the scratch folder.
  std::string in_folder(std::string setting) const {
    for (size_t at = 0; (at = setting.find('@', at)) != std::string::npos;)
      setting.replace(at, 1, folder.path());
    return setting;
  }

  Ids train(const std::string& source, Strings overrides = {}) const {
    overrides.push_back(in_folder("data.train=" + source));
    return row_numbers(load("", overrides).train);
  }

  std::string refusal(const std::string& source) const {
    return error("", {in_folder("data.train=" + source)});
  }
};

TEST_CASE("a pattern matches by path segment") {
  CHECK(glob_matches("**/a-?.js*", "a-1.json"));
  CHECK(glob_matches("./x/**/[a-c].txt", "x/y/z/b.txt"));
  CHECK(glob_matches("x/**", "x/y/z"));
  CHECK(!glob_matches("*.txt", "x/a.txt"));
  CHECK(!glob_matches("**/*.txt", ".git/a.txt"));
  CHECK(!glob_matches("x/**", "x"));
}

TEST_CASE_METHOD(Sources, "globs and folders give their files in order") {
  put("set/b.jsonl", 2);
  put("set/a.jsonl", 1);
  put("set/deep/c[1].json", 3);
  put("set/.hidden.jsonl", 4);
  file("set/d.csv", "input_ids\n\"[5, 1]\"\n");
  file("set/empty.jsonl", "\n");
  file("set/notes.txt", "not data");
  file("set/dataset_info.json", "{}");
  fs::create_directory_symlink("..", folder.path() / "set/deep/loop");
  CHECK(train("'@/set'") == Ids{1, 2, 5, 3});
  CHECK_THAT(log(), ContainsSubstring("left out are notes.txt\n") && ContainsSubstring("no rows in"));
  CHECK(train("'@/set/*.jsonl'") == Ids{1, 2});
  CHECK(train("'@/s*/**/[a-c]*'") == Ids{1, 2, 3});
  CHECK(train("'@/set/deep/c[1].json'") == Ids{3});
  CHECK(train("{path: '@/set', files: [b.jsonl, '[ab].*']}") == Ids{2, 1});
  put("set/b.jsonl", 9, 2);
  train("'@/set/*.jsonl'", {"data.max_length=2", "data.too_long=truncate"});
  CHECK_THAT(log(), ContainsSubstring(
                        in_folder("truncated to data.max_length, 2 tokens (first at @/set/b.jsonl:2)")));
}

TEST_CASE_METHOD(Sources, "a folder's splits follow from its names") {
  put("words/my_train2.jsonl", 1);
  put("words/dev.jsonl", 2);
  put("words/test.jsonl", 3);
  put("words/latest.jsonl", 4);
  CHECK(train("'@/words'") == Ids{1});
  CHECK_THAT(log(), ContainsSubstring("left out are dev.jsonl, latest.jsonl, test.jsonl"));
  CHECK(train("{path: '@/words', split: test + train}") == Ids{3, 1});
  CHECK(row_numbers(load(numbered_rows(1), {in_folder("data.eval=@/words")}).eval) == Ids{2});

  put("shards/data/train_sft-00001-of-00002-ab.jsonl", 2);
  put("shards/data/train_sft-00000-of-00002-cd.jsonl", 1);
  put("shards/data/test_sft-00000-of-00001.jsonl", 3);
  CHECK(train("{path: '@/shards', split: train_sft}") == Ids{1, 2});
  CHECK_THAT(refusal("'@/shards'"), ContainsSubstring("set `split` to one of test_sft, train_sft"));

  put("folders/en/train/test.jsonl", 1);
  put("folders/en/test/0.jsonl", 2);
  put("folders/fr/train/0.jsonl", 3);
  CHECK(train("{path: '@/folders', subset: en}") == Ids{1});
}

TEST_CASE_METHOD(Sources, "a slice counts rows across files, and reads no further than its end") {
  put("set/a.jsonl", 0, 3);
  file("set/b.jsonl", numbered_rows(2, 3) + "{\"broken\n");
  CHECK(train("{path: '@/set', split: 'train[2:5]'}") == Ids{2, 3, 4});
  CHECK(train("{path: '@/set/*', split: '[:50%] + [-2:-1]'}") == Ids{0, 1, 2, 4});
  CHECK_THAT(refusal("{path: '@/set', split: '[9:]'}"), ContainsSubstring("takes none of its rows"));
}

TEST_CASE_METHOD(Sources, "a fraction is an exact, seeded sample, and above 1 it repeats") {
  put("a", 0, 100);
  put("b", 100, 10);
  const Ids sample = train("{path: '@/a', split: '[20:]', fraction: 25%}");
  CHECK(sample.size() == 20);
  CHECK(std::ranges::adjacent_find(sample, std::greater_equal()) == sample.end());
  CHECK((sample.front() >= 20 && sample.front() < 40 && sample.back() > 80));
  CHECK(train("{path: '@/a', split: '[20:]', fraction: 25%}", {"train.seed=1"}) != sample);
  CHECK(train("{path: '@/b', fraction: 0.001}").size() == 1);

  const Ids mixed = train("[{path: '@/a', fraction: 0.1}, {path: '@/b', fraction: 2.5}]");
  REQUIRE(mixed.size() == 35);
  std::multiset<int64_t> copies;
  for (int row = 100; row < 110; ++row) copies.insert(std::ranges::count(mixed, row));
  CHECK((copies.count(2) == 5 && copies.count(3) == 5));
}

TEST_CASE_METHOD(Sources, "no copy of a held-out row is trained on") {
  put("a", 0, 10);
  const Datasets data = load("", {in_folder("data.train={path: '@/a', fraction: 3}"), "data.eval=2"});
  CHECK((data.train.size() == 24 && data.eval.size() == 2));
  for (const int32_t held : row_numbers(data.eval))
    CHECK(std::ranges::count(row_numbers(data.train), held) == 0);
}

TEST_CASE_METHOD(Sources, "a source that cannot be meant as written is refused") {
  put("a", 0);
  put("twice/rows.json", 0);
  put("twice/rows.jsonl.gz", 0);
  put("held/test.jsonl", 0);
  file("pictures/a.png", "");
  file("card/README.md", "---\nconfigs:\n- config_name: x\n- config_name: y\n---\n");
  file("bad/README.md", "---\nlicense: mit\nconfigs:\n- data_dir: x\n---\n");
  const auto [source, message] = GENERATE(values<Case>({
      {"absent/a.jsonl", "data.train: 'absent/a.jsonl' does not exist;"},
      {"'@/z*'", "matches no file"},
      {"'s3://bucket/a'", "is a URL"},
      {"'@/twice'", "both rows.json and rows.jsonl.gz"},
      {"'@/held'", "has no split 'train'"},
      {"'@/pictures'", "has no JSON, CSV, TSV, text or Parquet file, only a.png"},
      {"'@/card'", "has no default subset; set `subset` to one of x, y"},
      {"'@/bad'", "README.md:4: the card has {data_dir: x} where a config_name belongs"},
      {"{path: '@/twice', files: '*.csv'}", "has no file that matches '*.csv'"},
      {"{path: '@/twice', subset: x}", "has no subset 'x'"},
      {"{path: '@/twice', subset: x, files: y}", "keep one"},
      {"{path: '@/a', subset: x}", "`subset` and `files` do not apply"},
      {"{path: '@/a', revision: v1}", "has no revision 'v1'"},
      {"{path: '@/a', split: test}", "has no split 'test'"},
      {"{path: '@/a', split: 'train[20%]'}", "data.train.split: 'train[20%]' is not allowed"},
      {"{path: '@/a', split: '[:101%]'}", "is not allowed"},
      {"{path: '@/a', fraction: 0}", "data.train.fraction: '0' is not allowed"},
  }));
  CHECK_THAT(refusal(source), ContainsSubstring(message));
}

}  // namespace
}  // namespace peftrun
