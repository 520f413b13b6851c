#include "data/cache/tokenizing.hpp"

#include <algorithm>
#include <atomic>
#include <deque>
#include <limits>
#include <mutex>
#include <sstream>
#include <thread>

#include "core/console/meter.hpp"
#include "core/error.hpp"
#include "data/sources/row_selection.hpp"

namespace peftrun {
namespace {

constexpr int64_t kRowsPerThread = 512;
// Of all ranks' rows in one round. A byte of text can be a token, which takes 8 in a record.
constexpr int64_t kMaxRoundBytes = 32 * kMiB;
constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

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
class RankTokenizer {
 public:
  RankTokenizer(const Source& source, const Workers& workers, int threads)
      : source_(source),
        rank_(workers.rank()),
        ranks_(workers.size()),
        threads_(threads),
        selection_(source) {}

  const std::optional<Failure>& failure() const { return failure_; }

  // Tokenizes its rows until a round's worth is waiting. It has then done all of them before the one
  // returned.
  int64_t work_ahead() {
    {
      std::vector<std::jthread> others;
      for (int i = 1; i < threads_; ++i) others.emplace_back([this] { work(); });
      work();
    }
    if (failure_) return failure_->row + 1;
    return has_ended_ ? kEnd : position_;
  }

  // The waiting records of its rows before `end`.
  std::string hand_over(int64_t end) {
    std::string joined;
    for (; !waiting_.empty() && waiting_.front().index < end; waiting_.pop_front()) {
      joined += waiting_.front().records;
      waiting_bytes_ -= waiting_.front().bytes;
    }
    return joined;
  }

 private:
  struct Slot {
    int64_t index = 0;
    size_t file = 0;
    int64_t bytes = 0;  // Of the row's text.
    std::string records;
  };

  void work() {
    Slot* slot = nullptr;
    while (const std::optional<RawRow> row = take_row(slot)) {
      try {
        slot->records = source_.encode(slot->file, *row);
        for (std::string_view rest = slot->records; !rest.empty();
             rest.remove_prefix(TokenRecord::size_at(rest)))
          own_tokens_ += TokenRecord::at(rest).example.tokens();
      } catch (...) {
        const std::scoped_lock lock(mutex_);
        note_failure(slot->index);
      }
    }
  }

  bool has_room() const {
    return std::ssize(waiting_) < kRowsPerThread * threads_ && waiting_bytes_ < kMaxRoundBytes / ranks_;
  }

  std::optional<RawRow> take_row(Slot*& slot) {
    const std::scoped_lock lock(mutex_);
    try {
      while (has_room() && !has_ended_ &&
             !failure_) {  // After a failure, every earlier row is already taken.
        const bool is_mine = position_ % ranks_ == rank_;
        std::optional<RawRow> row = selection_.next(is_mine);
        has_ended_ = !row;
        if (has_ended_) break;
        const int64_t index = position_++;
        if (!is_mine) continue;
        slot = &waiting_.emplace_back(
            Slot{.index = index, .file = selection_.file(), .bytes = std::ssize(row->json)});
        waiting_bytes_ += slot->bytes;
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
  int threads_;
  std::atomic<int64_t> own_tokens_ = 0;

  std::mutex mutex_;  // Guards what follows.
  RowSelection selection_;
  int64_t position_ = 0;
  bool has_ended_ = false;
  std::deque<Slot> waiting_;  // Its elements never move.
  int64_t waiting_bytes_ = 0;
  std::optional<Failure> failure_;
  Meter meter_;
};

int64_t least_of(int64_t mine, Workers& workers) {
  for (const std::string& text : workers.exchange(std::to_string(mine)))
    mine = std::min<int64_t>(mine, std::stoll(text));
  return mine;
}

void throw_first_failure(const std::optional<Failure>& mine, Workers& workers) {
  std::optional<Failure> first;
  for (const std::string& text : workers.exchange(mine ? mine->serialize() : "")) {
    if (text.empty()) continue;
    if (Failure failure = Failure::parse(text); !first || failure.row < first->row)
      first = std::move(failure);
  }
  if (!first) return;
  workers.together([&] {
    if (first->code == ExitCode::kBadInput) throw InputError("{}", first->message);
    throw RunError("{}", first->message);
  });
}

// The ranks' records, a row's from each in turn, from row `first_row` on.
std::string interleave(const std::vector<std::string>& shares, int64_t first_row) {
  std::vector<std::string_view> rests(shares.begin(), shares.end());
  std::string records;
  for (size_t rank = first_row % rests.size(); !rests[rank].empty(); rank = (rank + 1) % rests.size()) {
    const size_t size = TokenRecord::row_size_at(rests[rank]);
    records += rests[rank].substr(0, size);
    rests[rank].remove_prefix(size);
  }
  ensure(std::ranges::all_of(rests, &std::string_view::empty), "all ranks read the same rows");
  return records;
}

}  // namespace

void tokenize_source(const Source& source, Workers& workers, int threads,
                     const std::function<void(std::string_view)>& take) {
  std::optional<RankTokenizer> tokenizer;
  workers.together([&] { tokenizer.emplace(source, workers, threads); });
  // Rows differ in size, so a round ends at the row that the slowest rank has reached.
  for (int64_t start = 0, end = 0; start != kEnd; start = end) {
    end = least_of(tokenizer->work_ahead(), workers);
    const std::optional<Failure>& failure = tokenizer->failure();
    throw_first_failure(failure && failure->row < end ? failure : std::nullopt, workers);
    const std::vector<std::string> shares = workers.exchange(tokenizer->hand_over(end));
    if (workers.is_leader()) take(interleave(shares, start));
  }
  workers.together([&] { source.check_unchanged(); });
}

}  // namespace peftrun
