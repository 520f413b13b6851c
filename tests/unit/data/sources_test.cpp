#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <set>

#include "data/readers/data_file.hpp"
#include "data/sources/glob.hpp"
#include "data/sources/source_files.hpp"
#include "hub/hub.hpp"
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

  void link(const std::string& name, const std::string& target) const {
    fs::create_directories((folder.path() / name).parent_path());
    fs::create_symlink(target, folder.path() / name);
  }

  // A data set of one file, whose card has these parameters.
  void put_card(const std::string& parameters, const std::string& name, const std::string& content) const {
    file("card/README.md", "---\nconfigs:\n- {config_name: x, " + parameters + "}\n---\n");
    file("card/" + name, content);
  }

  std::string refusal(const std::string& source) const {
    return error("", {in_folder("data.train=" + source)});
  }
};

TEST_CASE("a pattern matches by path segment") {
  CHECK(Glob("**/a-?.js*").matches("a-1.json"));
  CHECK(Glob("./x/**/[a-c].txt").matches("x/y/z/b.txt"));
  CHECK(Glob("x/**").matches("x/y/z"));
  CHECK(!Glob("*.txt").matches("x/a.txt"));
  CHECK(!Glob("**/*.txt").matches(".git/a.txt"));
  CHECK(!Glob("x/**").matches("x"));
  std::string pattern;
  std::string path;
  for (int i = 0; i < 40; ++i) {
    pattern += "**/a/";
    path += "a/a/";
  }
  CHECK(Glob(pattern + "b").matches(path + "b"));
  CHECK(!Glob(pattern + "b").matches(path + "c"));
  CHECK(Glob("a/**/[b]c").select({"a/bc", "a/d/[b]c", "a/d/cc", "ab/bc"}) == Strings{"a/bc", "a/d/[b]c"});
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

TEST_CASE_METHOD(Sources, "a file that links lead to twice is read once, and loops are not entered") {
  put("outside.jsonl", 9);
  put("set/v2/a.jsonl", 1);
  put("set/w/b.jsonl", 2);
  link("set/latest", "v2");
  link("set/v2/to-w", "../w");
  link("set/w/to-v2", "../v2");
  link("set/up", "..");
  link("set/w/same-blob.jsonl", "b.jsonl");
  CHECK(train("'@/set'") == Ids{1, 2, 2});
  CHECK(train("'@/set/**/*.jsonl'") == Ids{1, 2, 2});
  CHECK(train("{path: '@/set', subset: w}") == Ids{2, 2, 1});
}

TEST_CASE_METHOD(Sources, "links that fan out take linear time, or are refused") {
  for (int i = 0; i < 30; ++i) {
    for (const char* name : {"a", "b"}) link(fmt::format("fan/{}/{}", i, name), fmt::format("../{}", i + 1));
  }
  put("fan/30/x.jsonl", 1);
  CHECK(train("'@/fan/**/*.jsonl'") == Ids{1});
  CHECK_THAT(refusal("'@/fan'"), ContainsSubstring("more than the limit of 100 paths"));
}

TEST_CASE_METHOD(Sources, "a dangling link that may be an input is an error") {
  put("set/a/x.jsonl", 1);
  link("set/b", GENERATE("gone", "b"));
  for (const char* source : {"'@/set'", "'@/set/*/x.jsonl'", "'@/set/**/*.jsonl'", "'@/set/b'",
                             "'@/set/b/x.jsonl'", "'@/set/b/*'", "{path: '@/set', files: '*/x.jsonl'}"}) {
    CHECK_THAT(refusal(source), ContainsSubstring("/set/b is a dangling link"));
  }
  CHECK(train("{path: '@/set', files: 'a/*'}") == Ids{1});
  CHECK(train("'@/set/a*/*'") == Ids{1});

  const fs::path before = fs::current_path();
  fs::current_path(folder.path() / "set");
  const Strings taken_for_hub{is_hub_dataset({.path = "b/rows"}) ? "b" : "",
                              is_hub_dataset({.path = "c/rows"}) ? "c" : ""};
  fs::current_path(before);
  CHECK(taken_for_hub == Strings{"", "c"});
}

TEST_CASE_METHOD(Sources, "a card's parameters shape the rows") {
  const auto [parameters, name, content, expected] =
      GENERATE(table<std::string, std::string, std::string, Strings>({
          {"sample_by: paragraph", "a.txt", "a\nb\n\nc", {R"({"text":"a\nb"})", R"({"text":"c"})"}},
          {"sample_by: document, encoding: latin-1", "a.txt", "\xe9\n\nc", {R"({"text":"é\n\nc"})"}},
          {"keep_linebreaks: true, encoding: cp1252", "a.txt", "\x80\x80\x80\n", {R"({"text":"€€€\n"})"}},
          {"encoding: utf_16_le", "a.txt", "\xac\x20", {R"({"text":"€"})"}},
          {"field: rows",
           "a.json",
           R"({"x": {"rows": [1]}, "y": "rows\":", "r\u006fws": [{"a": 1}, "b"], "z": [{}]})",
           {R"({"a": 1})", R"({"text":"b"})"}},
          {"sample_by: document", "a.jsonl", "{}\n{}", {"{}", "{}"}},
          {"sep: ':'", "a.csv", "a,b:c\n1,2:3", {R"({"a,b":"1,2","c":"3"})"}},
          {"column_names: [q, a]", "a.tsv", "1\t2\n3\t4", {R"({"q":"1","a":"2"})", R"({"q":"3","a":"4"})"}},
          {"names: [q, a], header: 0, usecols: [a]", "a.csv", "x,y\n1,2", {R"({"a":"2"})"}},
          {"header: null, skiprows: 1", "a.csv", "x,y\n1,2", {R"({"0":"1","1":"2"})"}},
          {"header: 1, skipinitialspace: true", "a.csv", "x,y\nq, a\n1, 2", {R"({"q":"1","a":"2"})"}},
          {"quoting: 3, sep: '\\t'", "a.csv", "q\ta\n\"1\"\t\"2", {R"({"q":"\"1\"","a":"\"2"})"}},
          {R"(quotechar: "'", index_col: false)", "a.csv", "q,a\n'1,''2',3", {R"({"q":"1,'2","a":"3"})"}},
      }));
  CAPTURE(parameters);
  put_card(parameters, name, content);
  Hub hub;
  const LogCapture capture(folder.path() / "log");
  const SourceFiles files = SourceFiles::parse(
      find_source_files({.path = in_folder("@/card")}, false, "data.train", hub, "").serialize());
  const auto reader = DataFile(files.parts.at(0).at(0), {}, RowFormat::kAuto, files.options).open();
  Strings rows;
  while (const std::optional<RawRow> row = reader->next()) rows.push_back(row->json);
  CHECK(rows == expected);
}

TEST_CASE_METHOD(Sources, "a card's parameter that is not followed is refused") {
  const auto [parameters, name] = GENERATE(values<Case>({{"sample_by: sentence", "a.txt"},
                                                         {"sep: '::'", "a.csv"},
                                                         {"comment: '#'", "a.csv"},
                                                         {"doublequote: false", "a.csv"},
                                                         {"usecols: [0]", "a.csv"},
                                                         {"filters: [[a, '==', 1]]", "a.parquet"}}));
  put_card(parameters, name, "a");
  CHECK_THAT(refusal("'@/card'"),
             ContainsSubstring("README.md:3: the card's `" + parameters.substr(0, parameters.find(' '))));
}

TEST_CASE_METHOD(Sources, "how text is cut is part of the cache's key, and an entry overrules its card") {
  cache = folder.path() / "cache";
  put_card("sample_by: line", "a.txt", "a\n\nb\nc\n");
  CHECK(train("'@/card'").size() == 3);
  put_card("sample_by: paragraph", "a.txt", "a\n\nb\nc\n");
  CHECK(train("'@/card'").size() == 2);
  Hub hub;
  const DataSource entry{.path = in_folder("@/card"), .sample_by = "document"};
  CHECK(find_source_files(entry, false, "data.train", hub, "").options.sample_by == "document");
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
