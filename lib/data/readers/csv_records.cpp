#include "data/readers/csv_records.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace peftrun {
namespace {

constexpr size_t kMaxCells = 100'000;
constexpr std::string_view kQuoting = "put the whole field in quotes, and write each quote inside it as two";

}  // namespace

size_t CsvRecord::width() const {
  size_t width = cells.size();
  while (width > 0 && is_blank(cells[width - 1])) --width;
  return width;
}

CsvRecords::CsvRecords(const fs::path& path, std::string_view delimiter, const ReadOptions& options,
                       int64_t max_row_bytes)
    : text_(path, options.encoding, max_row_bytes),
      delimiter_(delimiter.substr(0, 1)),
      skips_space_(delimiter.size() > 1),
      quote_(options.quote) {
  while (text_.line() <= options.skipped_lines && text_.next_line()) {
  }
}

std::optional<CsvRecord> CsvRecords::next(const std::vector<std::string>& names) {
  while (true) {
    text_.skip_blank_lines();
    CsvRecord record{.line = text_.line()};
    std::optional<std::string> line = text_.next_line();
    if (!line) return std::nullopt;
    line_ = std::move(*line);
    size_t bytes = 0;
    for (position_ = 0;; pass_delimiter(record)) {
      const size_t column = record.cells.size();
      if (column == kMaxCells) {
        throw InputError("{}:{}: the row has more than the limit of {} fields; check its quotes",
                         text_.path(), record.line, kMaxCells);
      }
      record.cells.push_back(read_cell(
          record.line, column < names.size() ? "'" + names[column] + "'" : std::to_string(column + 1)));
      text_.check_row_size(bytes += record.cells.back().size(), record.line, "check its quotes");
      if (position_ == line_.size()) break;
    }
    if (record.width() > 0) return record;
  }
}

void CsvRecords::pass_delimiter(CsvRecord& record) {
  const char next = line_[++position_];
  if (skips_space_ && next == ' ') {
    ++position_;
    ++record.spaces;
  } else if (next != quote_[0] && next != '\0' && next != delimiter_[0]) {
    record.lacks_space = true;
  }
}

// Stops at the delimiter after the cell, or at the line's end.
std::string CsvRecords::read_cell(int64_t first_line, const std::string& name) {
  if (quote_.empty() || line_[position_] != quote_[0]) return read_bare_cell();
  const size_t start = position_++;
  std::string cell;
  while (true) {
    const size_t quote = line_.find(quote_[0], position_);
    cell.append(line_, position_, quote - position_);
    if (quote == std::string::npos) {
      text_.check_row_size(cell.size(), first_line, "check its quotes");
      std::optional<std::string> line = text_.next_line();
      if (!line) {
        throw InputError("{}:{}: field {} opens a quote that never closes; if the file is whole, {}",
                         text_.path(), first_line, name, kQuoting);
      }
      line_ = std::move(*line);
      position_ = 0;
      cell += '\n';
      continue;
    }
    position_ = quote + 1;
    if (line_[position_] != quote_[0]) break;
    cell += line_[position_++];
  }

  const size_t end = std::min(line_.find_first_not_of(' ', position_), line_.size());
  if (end == line_.size() || delimiter_.starts_with(line_[end])) {
    position_ = end;
    return cell;
  }
  // Tab-separated files are often written with no quoting at all, so this cell just starts with a quotation.
  if (delimiter_ == "\t" && cell.find('\n') == std::string::npos) {
    position_ = start;
    return read_bare_cell();
  }
  throw InputError("{}:{}: field {} goes on after its closing quote; {}", text_.path(), first_line, name,
                   kQuoting);
}

std::string CsvRecords::read_bare_cell() {
  const size_t start = position_;
  position_ = std::min(delimiter_.empty() ? std::string::npos : line_.find(delimiter_, start), line_.size());
  return line_.substr(start, position_ - start);
}

}  // namespace peftrun
