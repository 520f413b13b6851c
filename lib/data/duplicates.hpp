#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "data/corpus.hpp"

namespace peftrun {

// Takes a row's number, as Corpus::row_numbers gives it.
using RowFilter = std::function<bool(int64_t)>;

// Finds the rows that are equal as the model sees them: in their tokens and labels. Linear in the tokens.
class Duplicates {
 public:
  // Of data.train's files and data.eval's. Both must outlive it.
  Duplicates(const Corpus& train, const Corpus& eval);

  // Whether no row before it equals it. The evaluation files count as coming first, so that they stay whole.
  bool is_first_in_train(int64_t row) const { return train_firsts_[row] == eval_rows() + row; }
  bool is_first_in_eval(int64_t row) const { return eval_firsts_[row] == row; }

  // Counts the rows that repeat an earlier one of their own part, and logs that, and any that `drops`
  // removes.
  void report(bool drops, Datasets& data) const;

  // Counts the held-out rows that are trained on too, and warns of them. `is_held` chooses among data.train's
  // rows, and is empty where data.eval has files.
  int64_t report_overlap(const RowFilter& is_held) const;

 private:
  int64_t eval_rows() const { return std::ssize(eval_firsts_); }
  std::string place_of(int64_t joint_row) const;

  const Corpus& train_;
  const Corpus& eval_;
  // By row number, the first row that equals it, or -1 if the row has no example. Those count on from
  // data.eval's rows to data.train's.
  std::vector<int64_t> eval_firsts_;
  std::vector<int64_t> train_firsts_;
};

}  // namespace peftrun
