#pragma once

#include <string>
#include <vector>

#include "data/readers/csv_records.hpp"
#include "data/readers/raw_row.hpp"
#include "data/readers/table_layout.hpp"

namespace peftrun {

// The rows of a CSV or TSV file, with the header's names as their fields.
class CsvRows final : public RowStream {
 public:
  CsvRows(const fs::path& path, const TableLayout& layout, const FieldNames& names,
          const ReadOptions& options);

  int64_t header_line() const { return header_line_; }

  std::optional<RawRow> next() override;
  bool skip() override { return next_record().has_value(); }
  double share_read() const override { return records_.text().share_read(); }

 private:
  struct Column {
    size_t index = 0;
    std::string key;    // Its name, as JSON.
    std::string field;  // Our name for it, if it is one of ours.
  };

  void read_header(const ReadOptions& options);
  std::optional<CsvRecord> next_record();
  std::string json_value(const Column& column, const CsvRecord& record) const;
  [[noreturn]] void fail(int64_t line, std::string_view problem) const;

  CsvRecords records_;
  std::optional<CsvRecord> first_;  // Without a header, until it is read as a row.
  int64_t header_line_ = 0;
  std::vector<std::string> header_;
  std::vector<Column> columns_;  // Those that have a name.
};

}  // namespace peftrun
