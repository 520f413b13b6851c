#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/readers/parquet/parquet_file.hpp"
#include "data/readers/raw_row.hpp"

namespace peftrun {

// The rows of a Parquet file, through the module that lies beside the program.
class ParquetRows final : public RowStream {
 public:
  // Without `columns`, all are read.
  ParquetRows(std::string path, const std::vector<std::string>& columns);

  std::optional<RawRow> next() override;
  bool skip() override;
  double share_read() const override;

 private:
  std::string path_;
  std::unique_ptr<ParquetFile> file_;
  int64_t passed_ = 0;
};

}  // namespace peftrun
