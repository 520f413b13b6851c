#include "data/duplicates.hpp"

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "core/console/log.hpp"
#include "core/random.hpp"

namespace peftrun {
namespace {

constexpr int64_t kNoRow = -1;

// A row's examples: one, unless it was split, packed or unpaired.
struct RowExamples {
  const Corpus* corpus;
  int64_t begin;
  int64_t end;

  // An example's labels directly follow its ids.
  std::string_view bytes(int64_t index) const {
    const std::span<const int32_t> ids = corpus->example(begin + index).input_ids;
    return {reinterpret_cast<const char*>(ids.data()), 2 * ids.size_bytes()};
  }

  bool operator==(const RowExamples& other) const {
    if (end - begin != other.end - other.begin) return false;
    for (int64_t i = 0; i < end - begin; ++i) {
      const Example mine = corpus->example(begin + i);
      const Example theirs = other.corpus->example(other.begin + i);
      if (bytes(i) != other.bytes(i) || mine.rejected_start != theirs.rejected_start ||
          mine.feedback != theirs.feedback)
        return false;
    }
    return true;
  }

  struct Hash {
    size_t operator()(const RowExamples& row) const {
      uint64_t hash = 0;
      for (int64_t i = 0; i < row.end - row.begin; ++i)
        hash = derive_key(hash, std::hash<std::string_view>()(row.bytes(i)));
      return hash;
    }
  };
};

using FirstRows = std::unordered_map<RowExamples, int64_t, RowExamples::Hash>;

// `offset` is the number of the corpus's first row among all.
std::vector<int64_t> find_firsts(const Corpus& corpus, int64_t offset, FirstRows& seen) {
  const std::vector<int64_t>& rows = corpus.row_numbers();
  std::vector<int64_t> firsts(rows.empty() ? 0 : rows.back() + 1, kNoRow);
  for (int64_t begin = 0, end = 0; begin < corpus.size(); begin = end) {
    while (end < corpus.size() && rows[end] == rows[begin]) ++end;
    firsts[rows[begin]] = seen.try_emplace({&corpus, begin, end}, offset + rows[begin]).first->second;
  }
  return firsts;
}

// How many rows have a twin, and the first such pair.
struct Twins {
  int64_t count = 0;
  int64_t row = kNoRow;
  int64_t twin = kNoRow;

  void add(int64_t found_row, int64_t found_twin) {
    if (count++ == 0) *this = {1, found_row, found_twin};
  }
};

// Among `firsts`, whose own first row has the number `offset`.
Twins find_repeats(const std::vector<int64_t>& firsts, int64_t offset) {
  Twins repeats;
  std::vector<bool> is_seen(offset + firsts.size());
  for (int64_t row = 0; row < std::ssize(firsts); ++row) {
    if (firsts[row] == kNoRow) continue;
    if (is_seen[firsts[row]]) repeats.add(offset + row, firsts[row]);
    is_seen[firsts[row]] = true;
  }
  return repeats;
}

}  // namespace

Duplicates::Duplicates(const Corpus& train, const Corpus& eval) : train_(train), eval_(eval) {
  FirstRows seen(train.usable_rows() + eval.usable_rows());
  eval_firsts_ = find_firsts(eval, 0, seen);
  train_firsts_ = find_firsts(train, eval_rows(), seen);
}

void Duplicates::report(bool drops, Datasets& data) const {
  const auto tell = [&](std::string_view key, const Twins& repeats) {
    if (repeats.count == 0) return repeats.count;
    log::info("{}: {} {} (first at {}, which equals {}){}", key, counted(repeats.count, "duplicate row"),
              drops ? "dropped" : "kept", place_of(repeats.row), place_of(repeats.twin),
              drops ? "" : "; data.drop_duplicates: true drops them");
    return repeats.count;
  };
  data.train_counts.duplicates = tell("data.train", find_repeats(train_firsts_, eval_rows()));
  data.eval_counts.duplicates = tell("data.eval", find_repeats(eval_firsts_, 0));
  const auto is_in_eval = [&](int64_t first) { return first != kNoRow && first < eval_rows(); };
  if (const int64_t shared = std::ranges::count_if(train_firsts_, is_in_eval); drops && shared > 0)
    log::info("data.train: {} dropped for being in data.eval", counted(shared, "row"));
}

int64_t Duplicates::report_overlap(const RowFilter& is_held) const {
  // By first row, one of its equals that is trained on.
  std::vector<int64_t> trained(eval_rows() + train_firsts_.size(), kNoRow);
  for (int64_t row = std::ssize(train_firsts_) - 1; row >= 0; --row) {
    if (train_firsts_[row] != kNoRow && !(is_held && is_held(row)))
      trained[train_firsts_[row]] = eval_rows() + row;
  }
  const std::vector<int64_t>& firsts = is_held ? train_firsts_ : eval_firsts_;
  Twins overlap;
  int64_t held = 0;
  for (int64_t row = 0; row < std::ssize(firsts); ++row) {
    if (firsts[row] == kNoRow || (is_held && !is_held(row))) continue;
    ++held;
    if (trained[firsts[row]] != kNoRow) overlap.add(row, trained[firsts[row]]);
  }
  if (overlap.count > 0) {
    log::warn(
        "{} of {} {} in the training data too (first at {}, which equals {}), so the held-out scores are "
        "too good; set data.drop_duplicates: true",
        overlap.count, counted(held, "held-out row"), overlap.count == 1 ? "is" : "are",
        place_of(overlap.row), place_of(overlap.twin));
  }
  return overlap.count;
}

std::string Duplicates::place_of(int64_t joint_row) const {
  return joint_row < eval_rows() ? eval_.place_of(joint_row) : train_.place_of(joint_row - eval_rows());
}

}  // namespace peftrun
