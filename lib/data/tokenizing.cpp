#include "data/tokenizing.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <sstream>
#include <thread>

#include "core/error.hpp"
#include "core/meter.hpp"
#include "data/row_selection.hpp"

namespace peftrun {
namespace {

constexpr int64_t kRowsPerThread = 512;
constexpr int64_t kMaxRoundBytes = 256 * kMiB;

struct Failure {
  int64_t row = 0;
  ExitCode code{};
  std::string message;

  std::string serialize() const { return fmt::format("{} {} {}", row, static_cast<int>(code), message); }

  static Failure parse(const std::string& text) {
    Failure failure;
    int code = 0;
    std::istringstream stream(text);
    stream >> failure.row >> code;
    failure.code = static_cast<ExitCode>(code);
    failure.message = text.substr(static_cast<size_t>(stream.tellg()) + 1);
    return failure;
  }
};

// One rank's part of the work. Its threads take turns at the reader, so reading overlaps tokenizing.
class Worker {
 public:
  Worker(const Source& source, const Team& team)
      : source_(source), rank_(team.rank()), ranks_(team.size()), selection_(source) {}

  const std::optional<Failure>& failure() const { return failure_; }

  // Goes through the next `rows_per_rank` rows of every rank, and returns the records of its own.
  std::string run_round(int64_t rows_per_rank, int threads) {
    start_ = position_;
    end_ = start_ + rows_per_rank * ranks_;
    records_.assign(rows_per_rank, "");
    {
      std::vector<std::jthread> others;
      for (int i = 1; i < threads; ++i) others.emplace_back([this] { work(); });
      work();
    }
    std::string joined;
    for (const std::string& record : records_) joined += record;
    return joined;
  }

 private:
  void work() {
    int64_t index = 0;
    try {
      size_t file = 0;
      while (const std::optional<RawRow> row = take_row(index, file)) {
        std::string& record = records_[(index - start_) / ranks_];
        record = source_.encode(file, *row);
        own_tokens_ += TokenRecord::at(record).example.tokens();
      }
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      note_failure(index);
    }
  }

  std::optional<RawRow> take_row(int64_t& index, size_t& file) {
    const std::scoped_lock lock(mutex_);
    try {
      while (position_ < end_ && !failure_) {  // After a failure, every earlier row is already taken.
        const bool is_mine = position_ % ranks_ == rank_;
        std::optional<RawRow> row = selection_.next(is_mine);
        if (!row) break;
        index = position_++;
        if (!is_mine) continue;
        file = selection_.file();
        report();
        return row;
      }
    } catch (...) {
      note_failure(position_);
    }
    return std::nullopt;
  }

  // Call it while handling an exception.
  void note_failure(int64_t row) {
    if (failure_ && failure_->row < row) return;
    try {
      throw;
    } catch (const Error& error) {
      failure_ = {row, error.code(), error.what()};
    } catch (const std::exception& error) {
      failure_ = {row, ExitCode::kFailed,
                  fmt::format("{}: cannot tokenize it: {}", source_.name(), error.what())};
    }
  }

  // The ranks take rows in turn, so this one's tokens stand for each's.
  void report() {
    meter_.update([&] {
      return Reading{
          "tokenizing " + source_.name(),
          selection_.share_read(),
          {fmt::format("{:.0f} tokens/s", static_cast<double>(own_tokens_ * ranks_) / meter_.seconds()),
           memory_figure(peak_host_memory()), fmt::format("{} rows", position_)}};
    });
  }

  const Source& source_;
  int rank_;
  int ranks_;
  int64_t start_ = 0;  // Of the round.
  int64_t end_ = 0;
  std::vector<std::string> records_;
  std::atomic<int64_t> own_tokens_ = 0;

  std::mutex mutex_;  // Guards what follows.
  RowSelection selection_;
  int64_t position_ = 0;
  std::optional<Failure> failure_;
  Meter meter_;
};

// Enough to keep the threads busy, while a round of the longest rows still fits in memory and in one message.
int64_t rows_per_rank(const Source& source, Team& team, int threads) {
  const int64_t longest_record = 2 * static_cast<int64_t>(sizeof(int32_t)) * source.rules().max_length;
  const int64_t mine = std::min(kRowsPerThread * threads, kMaxRoundBytes / longest_record / team.size());
  return std::stoll(team.exchange(std::to_string(std::max<int64_t>(mine, 1))).front());
}

void throw_first_failure(const std::optional<Failure>& mine, Team& team) {
  std::optional<Failure> first;
  for (const std::string& text : team.exchange(mine ? mine->serialize() : "")) {
    if (text.empty()) continue;
    if (Failure failure = Failure::parse(text); !first || failure.row < first->row)
      first = std::move(failure);
  }
  if (!first) return;
  team.together([&] {
    if (first->code == ExitCode::kBadInput) throw InputError("{}", first->message);
    throw RunError("{}", first->message);
  });
}

// The ranks' records, taken from each in turn.
std::string interleave(const std::vector<std::string>& shares) {
  std::vector<std::string_view> rests(shares.begin(), shares.end());
  std::string records;
  for (size_t rank = 0; !rests[rank].empty(); rank = (rank + 1) % rests.size()) {
    const size_t size = TokenRecord::size_at(rests[rank]);
    records += rests[rank].substr(0, size);
    rests[rank].remove_prefix(size);
  }
  ensure(std::ranges::all_of(rests, &std::string_view::empty), "all ranks read the same rows");
  return records;
}

}  // namespace

void tokenize_source(const Source& source, Team& team, int threads,
                     const std::function<void(std::string_view)>& take) {
  std::optional<Worker> worker;
  team.together([&] { worker.emplace(source, team); });
  const int64_t rows = rows_per_rank(source, team, threads);
  while (true) {
    const std::string mine = worker->run_round(rows, threads);
    throw_first_failure(worker->failure(), team);
    const std::vector<std::string> shares = team.exchange(mine);
    if (shares.front().empty()) break;
    if (team.is_leader()) take(interleave(shares));
  }
  team.together([&] { source.check_unchanged(); });
}

}  // namespace peftrun
