#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/cache/token_file.hpp"
#include "data/load.hpp"
#include "data/sources/source.hpp"

namespace peftrun {

// "1 row", "3 rows".
std::string counted(int64_t count, std::string_view noun);

// The usable rows of data.train or data.eval, each once.
class Corpus {
 public:
  // Logs what the source's rows are, and keeps the warnings about them. The source must outlive the corpus.
  void add(const Source& source, const TokenFile& tokens);

  int64_t size() const { return examples_.size(); }
  int64_t usable_rows() const { return usable_rows_; }
  const RowCounts& counts() const { return counts_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

  // For each example, its row's place among all the rows read, dropped ones included. They never fall.
  const std::vector<int64_t>& row_numbers() const { return row_numbers_; }

  Example example(int64_t index) const { return examples_[index]; }
  // "train.jsonl:7". It walks all records up to that row.
  std::string place_of(int64_t row_number) const;

  enum class Repeats { kOnce, kByFraction };

  // The examples whose row numbers `is_wanted` takes. Repeating comes after that choice, so no copy of a
  // held-out row is trained on.
  Dataset select(const std::function<bool(int64_t)>& is_wanted, Repeats repeats) const;

  // The row number of each example of `selected`, which must come from this corpus.
  std::vector<int64_t> rows_of(const Dataset& selected) const;

 private:
  struct Span {
    int64_t end = 0;  // Of a source's examples.
    double fraction = 1;
    uint64_t sample_key = 0;
    std::shared_ptr<const void> mapping;
    const Source* source = nullptr;
    std::string_view records;
  };

  Dataset examples_;
  std::vector<int64_t> row_numbers_;
  std::vector<Span> spans_;
  int64_t rows_read_ = 0;
  int64_t usable_rows_ = 0;
  RowCounts counts_;
  std::vector<std::string> warnings_;
};

}  // namespace peftrun
