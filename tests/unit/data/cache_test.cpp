#include <sys/resource.h>

#include <barrier>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <csignal>
#include <sstream>
#include <thread>

#include "data/cache/cache_eviction.hpp"
#include "data/cache/token_file.hpp"
#include "data/cache/workers.hpp"
#include "load_fixture.hpp"

namespace peftrun {
namespace {

// Ranks that are threads. Each host has two.
class ThreadWorkers final : public Workers {
 public:
  struct Table {
    explicit Table(int ranks) : messages(ranks), barrier(ranks) {}
    Strings messages;
    std::barrier<> barrier;
  };

  ThreadWorkers(Table& table, int rank) : table_(table), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(table_.messages.size()); }
  int leader() const override { return rank_ / 2 * 2; }

  Strings exchange(const std::string& message) override {
    table_.messages[rank_] = message;
    table_.barrier.arrive_and_wait();
    Strings all = table_.messages;
    table_.barrier.arrive_and_wait();
    return all;
  }

  void together(const std::function<void()>& work) override {
    std::string problem;
    try {
      work();
    } catch (const Error& error) {
      problem = error.what();
    }
    for (const std::string& message : exchange(problem)) {
      if (!message.empty()) throw InputError("{}", message);
    }
  }

 private:
  Table& table_;
  int rank_;
};

struct Cached : Job {
  Cached() { cache = folder.path() / "cache"; }

  std::vector<fs::path> entries(const std::string& name = "cache") const {
    const fs::directory_iterator files(folder.path() / name / "tokens");
    return {begin(files), end(files)};
  }

  bool was_hit() const { return log().find("in the cache") != std::string::npos; }

  // Each rank's fingerprint, or its error. Host h keeps its cache in the folder `caches[h]`.
  Strings load_on_ranks(int ranks, const std::string& rows, const Strings& caches) const {
    const Config config = write_job(rows, {});
    const LogCapture capture(folder.path() / "log");
    ThreadWorkers::Table table(ranks);
    Strings results(ranks);
    std::vector<std::jthread> members;
    members.reserve(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      members.emplace_back([&, rank] {
        ThreadWorkers workers(table, rank);
        try {
          const LoadOptions options{1 + rank % 2, &workers, folder.path() / caches.at(rank / 2)};
          results[rank] =
              load_datasets(DataRequest::of(config), {}, limits, purpose, options).train.fingerprint();
        } catch (const Error& error) {
          results[rank] = error.what();
        }
      });
    }
    members.clear();
    return results;
  }
};

// The log without its times, and without the line that says where the tokens came from.
Strings messages(const std::string& log) {
  Strings lines;
  std::istringstream stream(log);
  for (std::string line; std::getline(stream, line);) {
    if (line.find("tokenized in") == std::string::npos && line.find("in the cache") == std::string::npos)
      lines.push_back(line.substr(line.find(']')));
  }
  return lines;
}

TEST_CASE("a data set's fingerprint is that of its starts, ids and labels") {
  Dataset rows;
  rows.add({Ids{5, 6, 7}, Ids{kSkip, 6, 7}});
  rows.add({Ids{8, 9}, Ids{8, 9}});
  CHECK(rows.fingerprint() == "6b5e9279edb757c6f2a3507c846342bb6a189d49215d8300e09db458bd8cbfc4");
}

TEST_CASE_METHOD(Cached, "a cache hit gives the same rows, counts and warnings") {
  const std::string rows = "Title\nprompt,completion\na,\nc,aaaa\ncccc,a\nb,a\n";
  const Strings settings{"data.max_length=4", "data.too_long=truncate"};
  const Datasets fresh = load(rows, settings);
  const Strings fresh_messages = messages(log());
  CHECK((!was_hit() && fresh.is_cached && fresh_messages.size() == 6));
  const Datasets again = load(rows, settings);
  CHECK(was_hit());
  CHECK(messages(log()) == fresh_messages);
  CHECK(again.train.fingerprint() == fresh.train.fingerprint());
  CHECK((again.train_counts.truncated == 1 && again.train_counts.dropped == 1));

  load("",
       {settings[0], settings[1], "data.train=" + file("moved.csv", rows), "data.eval=1", "train.seed=3"});
  CHECK(was_hit());
  CHECK_THAT(log(), ContainsSubstring("moved.csv: 1 row truncated"));
}

TEST_CASE_METHOD(Cached, "whatever can change the tokens changes the key") {
  const std::string first = "{\"prompt\": \"a\", \"completion\": \"b\", \"text\": \"ab\", \"x\": \"b\"}\n";
  const std::string path = file("rows.jsonl", "");
  size_t expected = 0;
  const auto check_is_new = [&](const std::string& rows, const Strings& overrides = {}) {
    load(rows, overrides);
    CAPTURE(overrides);
    CHECK(entries().size() == ++expected);
  };
  check_is_new(first + first);
  check_is_new(first + "\n" + first);
  for (const char* setting : {"data.max_length=9", "data.too_long=truncate", "data.train_on=last_response",
                              "data.format=text", "data.columns.completion=x", "data.ignore=[x]"}) {
    check_is_new(first + first, {setting});
  }
  for (const char* keys : {"split: '[:1]'", "split: '[1:]'", "fraction: 0.5"})
    check_is_new(first + first, {fmt::format("data.train={{path: {}, {}}}", path, keys)});
  check_is_new(first + first, {fmt::format("data.train={{path: {}, fraction: 0.5}}", path), "train.seed=1"});
  tokenizer_config = R"({"bos_token": "<s>", "eos_token": "</s>", "split_special_tokens": true})";
  check_is_new(first + first);
  limits.vocabulary = 99;
  check_is_new(first + first);
}

TEST_CASE_METHOD(Cached, "a damaged or half-written cache file is replaced") {
  const std::string rows = numbered_rows(50);
  const std::string expected = load(rows).train.fingerprint();
  const fs::path entry = entries().at(0);
  const std::string whole = read_file(entry);
  std::string flipped = whole;
  flipped[whole.size() / 2] = static_cast<char>(~flipped[whole.size() / 2]);
  const fs::path abandoned = file(fs::path(entry).replace_extension("0123456789abcdef.partial"), "");
  fs::last_write_time(abandoned, fs::file_time_type::clock::now() - std::chrono::days(2));
  for (const std::string& damaged : {flipped, whole.substr(0, whole.size() / 2), std::string()}) {
    file(entry, damaged);
    CHECK(load(rows).train.fingerprint() == expected);
    CHECK_THAT(log(), ContainsSubstring("this cache file is damaged"));
    CHECK(entries() == std::vector{entry});
    CHECK((read_file(entry) == whole));
  }
  CHECK_THAT(error(numbered_rows(2000) + "{}"), ContainsSubstring(":2001: "));
  CHECK(entries() == std::vector{entry});
}

TEST_CASE_METHOD(Cached, "the cache evicts what was used longest ago, but nothing in use or foreign") {
  const auto days_ago = [](int days) { return fs::file_time_type::clock::now() - std::chrono::days(days); };
  std::vector<fs::path> files;  // The oldest first.
  for (int i = 0; i < 4; ++i) {
    load(numbered_rows(50, 100 * i));
    for (const fs::path& entry : entries()) {
      if (std::ranges::count(files, entry) == 0) files.push_back(entry);
    }
  }
  const Datasets running = load(numbered_rows(50));
  for (int i = 0; i < 4; ++i) fs::last_write_time(files[i], days_ago(9 - i));
  load(numbered_rows(50, 100));  // A hit makes it the newest.
  const std::string big(100'000, 'x');
  const std::vector<fs::path> foreign{file("cache/tokens/" + std::string(64, 'a') + ".tokens", big),
                                      file("cache/tokens/mine.tokens", big),
                                      file("cache/tokens/mine.partial", big)};
  for (const fs::path& path : foreign) fs::last_write_time(path, days_ago(99));
  const auto left = [&] {
    std::string numbers;
    for (int i = 0; i < 4; ++i) numbers += fs::exists(files[i]) ? std::to_string(i) : "";
    return numbers;
  };

  const auto bytes = static_cast<int64_t>(fs::file_size(files[0]));
  trim_cache(cache, 4 * bytes);
  CHECK(left() == "0123");
  trim_cache(cache, 3 * bytes);
  CHECK(left() == "013");
  trim_cache(cache, 1);
  CHECK(left() == "0");
  CHECK(entries().size() == 1 + foreign.size());
  CHECK(row_numbers(running.train).back() == 49);
}

TEST_CASE_METHOD(Cached, "a job trims the cache to PEFTRUN_CACHE_LIMIT, and keeps its own files") {
  load(numbered_rows(50));
  ::setenv("PEFTRUN_CACHE_LIMIT", "1KiB", 1);
  const Strings results = load_on_ranks(4, numbered_rows(60), {"cache", "cache"});
  const std::string said = log();
  ::setenv("PEFTRUN_CACHE_LIMIT", "lots", 1);
  const std::string refusal = error(numbered_rows(1));
  ::unsetenv("PEFTRUN_CACHE_LIMIT");
  CHECK_THAT(said, ContainsSubstring("evicted") && ContainsSubstring("files that are in use"));
  CHECK_THAT(refusal, ContainsSubstring("PEFTRUN_CACHE_LIMIT: 'lots' is not a size"));
  CHECK(entries().size() == 1);
  CHECK(results == Strings(4, load(numbered_rows(60)).train.fingerprint()));
}

TEST_CASE_METHOD(Cached, "of two jobs that fill one cache, the later takes the first one's file") {
  const std::string key(64, 'a');
  std::optional<TokenFileWriter> early(std::in_place, cache / "tokens", key);
  std::optional<TokenFileWriter> late(std::in_place, cache / "tokens", key);
  late->append("late");
  early->append("early");
  CHECK(!TokenFile::find(cache / "tokens", key));
  CHECK(early->finish().records == "early");
  CHECK(late->finish().records == "early");
  early.reset();
  late.reset();
  CHECK(entries().size() == 1);
}

TEST_CASE_METHOD(Cached, "a cache that cannot be written costs a warning, and a full disk an error") {
  const std::string rows = numbered_rows(1000);
  cache = file("not-a-folder", "");
  const Datasets data = load(rows);
  CHECK((data.train.size() == 1000 && row_numbers(data.train).back() == 999 && !data.is_cached));
  CHECK_THAT(log(), ContainsSubstring("the tokens cannot be cached") && ContainsSubstring("not-a-folder"));

  cache = folder.path() / "cache";
  rlimit before{};
  ::getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{std::size(rows) + 1000, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &small);
  const std::string problem = load_on_ranks(1, rows, {"cache"}).at(0);
  ::setrlimit(RLIMIT_FSIZE, &before);
  std::ignore = std::signal(SIGXFSZ, handler);
  CHECK_THAT(problem, ContainsSubstring("nowhere to keep the tokens"));
  CHECK(entries().empty());
}

TEST_CASE_METHOD(Cached,
                 "ranks split the rows, and each host gets them all whether or not disks are shared") {
  has_tokenizer = false;
  const std::string rows = numbered_rows(3333);
  const Strings expected(5, load(rows).train.fingerprint());
  file("blocked", "");
  const Strings caches =
      GENERATE(Strings{"a", "b", "c"}, Strings{"a", "a", "a"}, Strings{"cache", "a", "blocked"});
  CHECK(load_on_ranks(5, rows, caches) == expected);
  REQUIRE(entries("a").size() == 1);
  CHECK((read_file(entries("a")[0]) == read_file(entries()[0])));
}

TEST_CASE_METHOD(Cached, "split rows are the same on any ranks, though some fill a round alone") {
  has_tokenizer = false;
  std::string long_row = R"({"input_ids": [7)";
  for (int i = 0; i < 200; ++i) long_row += fmt::format(", {}", i);
  long_row += "]" + std::string(7'000'000, ' ') + "}\n";
  const std::string rows = numbered_rows(1) + long_row + numbered_rows(9) + long_row + numbered_rows(20);
  const Datasets alone = load(rows);
  CHECK(alone.train_counts.split == 2);
  CHECK(load_on_ranks(5, rows, {"a", "a", "a"}) == Strings(5, alone.train.fingerprint()));
  // The rank with the long rows is behind when another meets the later fault.
  for (const std::string& message :
       load_on_ranks(5, long_row + numbered_rows(4) + "{}\n{}\n", {"a", "a", "a"}))
    CHECK_THAT(message, ContainsSubstring("rows.jsonl:6: "));
}

TEST_CASE_METHOD(Cached, "neither one row nor the first error depends on the ranks") {
  CHECK(load_on_ranks(4, numbered_rows(1), {"a", "b"}) ==
        Strings(4, load(numbered_rows(1)).train.fingerprint()));
  for (const std::string& message : load_on_ranks(3, numbered_rows(2000) + "{}\nx\n{}\n[", {"a", "b"}))
    CHECK_THAT(message, ContainsSubstring("rows.jsonl:2001: field 'input_ids' is missing"));
}

}  // namespace
}  // namespace peftrun
