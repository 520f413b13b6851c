#include "data/cache/token_cache.hpp"

#include <algorithm>
#include <utility>

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "core/files/scratch_folder.hpp"
#include "core/stopwatch.hpp"
#include "core/strings.hpp"
#include "data/cache/cache_key.hpp"
#include "data/cache/tokenizing.hpp"

namespace peftrun {
namespace {

// A host's copy of one source's records, in the hands of its leader. A failed write is only noted, since the
// workers are in the middle of a round; the next attempt then goes to a temporary folder.
class HostCopy {
 public:
  HostCopy(const fs::path& cache, std::string key)
      : folder_(cache.empty() ? cache : cache / "tokens"), key_(std::move(key)) {
    if (!folder_.empty()) file_ = TokenFile::find(folder_, key_);
  }

  const std::optional<TokenFile>& file() const { return file_; }
  bool is_temporary() const { return scratch_.has_value(); }
  std::string take_problem() { return std::exchange(problem_, ""); }

  // Throws RunError once no folder is left to try.
  void begin() {
    if (file_) return;
    if (scratch_) {
      throw RunError("there is nowhere to keep the tokens: {}; set PEFTRUN_CACHE to a folder with room",
                     last_failure_);
    }
    if (!folder_.empty() && last_failure_.empty()) attempt([&] { writer_.emplace(folder_, key_); });
    if (!writer_) writer_.emplace(scratch_.emplace().path(), key_);
  }

  void append(std::string_view records) {
    if (writer_) attempt([&] { writer_->append(records); });
  }

  void finish() {
    if (writer_) attempt([&] { file_ = writer_->finish(); });
    writer_.reset();
  }

 private:
  void attempt(const std::function<void()>& write) {
    try {
      return write();
    } catch (const fs::filesystem_error& error) {
      last_failure_ = fmt::format("{}: {}", error.path1().string(), error.code().message());
    } catch (const RunError& error) {
      last_failure_ = error.what();
    }
    writer_.reset();
    if (!scratch_) problem_ = last_failure_;
  }

  fs::path folder_;
  std::string key_;
  std::optional<ScratchFolder> scratch_;  // The file's mappings outlive it.
  std::optional<TokenFileWriter> writer_;
  std::optional<TokenFile> file_;
  std::string last_failure_;
  std::string problem_;  // With the cache, until it is reported.
};

// The first rank's message that is not empty, if any.
std::string first_of(Workers& workers, const std::string& message) {
  const std::vector<std::string> all = workers.exchange(message);
  const auto first = std::ranges::find_if_not(all, &std::string::empty);
  return first == all.end() ? "" : *first;
}

// Ranks that read different rows would mix them into one cache file.
std::string agreed_key(const Source& source, Workers& workers) {
  int64_t bytes = 0;
  for (const Source::File& file : source.files()) bytes += file.bytes;
  if (bytes > kGiB) log::info("{}: hashing {} to look for its tokens", source.name(), format_bytes(bytes));
  std::string key;
  workers.together([&] { key = cache_key(source); });
  const std::string roots = first_of(workers, key);
  workers.together([&] {
    if (key == roots) return;
    throw InputError(
        "{}: its data differs from rank 0's, or its tokenizer does; give every rank the same files",
        source.name());
  });
  return key;
}

}  // namespace

fs::path default_cache_folder() {
  const std::optional<std::string> home = environment_variable("HOME");
  if (const auto folder = environment_variable("PEFTRUN_CACHE"))
    return home && folder->starts_with("~/") ? *home + folder->substr(1) : *folder;
  if (const auto caches = environment_variable("XDG_CACHE_HOME")) return fs::path(*caches) / "peftrun";
  return home ? fs::path(*home) / ".cache" / "peftrun" : fs::path();
}

SourceTokens obtain_tokens(const Source& source, const fs::path& cache, Workers& workers, int threads) {
  const std::string key = agreed_key(source, workers);
  std::optional<HostCopy> copy;
  workers.together([&] {
    if (workers.is_leader()) copy.emplace(cache, key);
  });
  const auto some_host_lacks_it = [&] {
    return !first_of(workers, copy && !copy->file() ? "lacks" : "").empty();
  };
  const auto report_problem = [&] {
    const std::string problem = first_of(workers, copy ? copy->take_problem() : "");
    if (!problem.empty())
      log::warn("the tokens cannot be cached, so they go to a temporary file; set PEFTRUN_CACHE ({})",
                problem);
  };

  const Stopwatch elapsed;
  bool is_fresh = false;
  for (; some_host_lacks_it(); is_fresh = true) {
    workers.together([&] {
      if (copy) copy->begin();
    });
    report_problem();
    tokenize_source(source, workers, threads, [&](std::string_view records) { copy->append(records); });
    if (copy) copy->finish();
    report_problem();
  }

  const fs::path path =
      workers.exchange(copy ? fs::absolute(copy->file()->path).string() : "")[workers.leader()];
  SourceTokens tokens{.is_cached = first_of(workers, copy && copy->is_temporary() ? "no" : "").empty()};
  workers.together([&] { tokens.file = copy ? *copy->file() : TokenFile::map(path); });
  if (is_fresh) {
    log::info("{}: tokenized in {}", source.name(), format_duration(elapsed.seconds()));
  } else {
    log::info("{}: its tokens are in the cache, {}", source.name(), path.parent_path().string());
  }
  return tokens;
}

}  // namespace peftrun
