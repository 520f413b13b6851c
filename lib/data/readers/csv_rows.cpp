#include "data/readers/csv_rows.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "core/error.hpp"
#include "core/json.hpp"
#include "core/strings.hpp"
#include "data/formats/row.hpp"
#include "data/readers/python_literal.hpp"

namespace peftrun {
namespace {

bool is_list_field(std::string_view field) {
  return is_one_of(field, {"input_ids", "labels", "attention_mask", "messages", "conversations", "tools"});
}

// Whether the cell is a list of messages, as JSON or as Python prints one, in a field that takes text too.
bool holds_messages(std::string_view field, std::string_view cell) {
  return is_one_of(field, {"prompt", "completion", "chosen", "rejected", "text", "instruction", "input",
                           "output"}) &&
         starts_as_messages(cell);
}

}  // namespace

CsvRows::CsvRows(const fs::path& path, const TableLayout& layout, const FieldNames& names,
                 const ReadOptions& options)
    : records_(path, layout.delimiter, options) {
  for (int64_t i = 0; i < layout.title_records && records_.next(); ++i) {
  }
  read_header(options);
  std::set<std::string> seen;
  for (size_t i = 0; i < header_.size(); ++i) {
    const std::string field(names.ours(header_[i]));
    if (!seen.insert(header_[i]).second && !field.empty())
      fail(header_line_, fmt::format("two columns are named '{}'; rename or remove one", header_[i]));
    const bool is_wanted = options.columns.empty() || std::ranges::count(options.columns, header_[i]) > 0;
    if (is_wanted && !is_blank(header_[i])) columns_.push_back({i, json_string(header_[i]), field});
  }
  for (const std::string& name : options.columns) {
    if (!header_.empty() && !seen.contains(name))
      fail(header_line_,
           fmt::format("there is no column '{}', which its card names; correct the card", name));
  }
}

// Without a header or names, the columns are numbered from 0, as in pandas.
void CsvRows::read_header(const ReadOptions& options) {
  std::optional<CsvRecord> first = records_.next();
  if (!first) return;
  header_line_ = first->line;
  if (!options.column_names.empty()) {
    header_ = options.column_names;
  } else if (options.has_header) {
    header_ = first->cells;
    header_.resize(first->width());
  } else {
    while (header_.size() < first->cells.size()) header_.push_back(std::to_string(header_.size()));
  }
  if (!options.has_header) first_ = std::move(first);
}

std::optional<RawRow> CsvRows::next() {
  const std::optional<CsvRecord> record = next_record();
  if (!record) return std::nullopt;
  RawRow row{.line = record->line, .json = "{"};
  for (const Column& column : columns_) row.json += column.key + ":" + json_value(column, *record) + ",";
  row.json.back() = '}';
  return row;
}

std::optional<CsvRecord> CsvRows::next_record() {
  while (std::optional<CsvRecord> record = first_ ? std::exchange(first_, {}) : records_.next(header_)) {
    std::vector<std::string>& cells = record->cells;
    if (record->width() > header_.size()) {
      fail(record->line,
           fmt::format(
               "the row goes on after its last field, '{}': it has {} fields, and the header on line {} "
               "has {}; put each field that holds the delimiter in quotes",
               header_.back(), record->width(), header_line_, header_.size()));
    }
    if (cells.size() < header_.size()) {
      fail(record->line,
           fmt::format("field '{}' is missing: the row has {} of the {} fields of the header on line {}; "
                       "complete or remove it, and put each field that holds a line break in quotes",
                       header_[cells.size()], cells.size(), header_.size(), header_line_));
    }
    cells.resize(header_.size());
    if (cells != header_) return record;  // Files that were joined end to end repeat their header.
  }
  return std::nullopt;
}

std::string CsvRows::json_value(const Column& column, const CsvRecord& record) const {
  const std::string& cell = record.cells[column.index];
  std::string text = json_string(cell);
  const bool is_list = is_list_field(column.field);
  if (is_list && is_blank(cell)) return "null";
  if (!(is_list && cell.starts_with('[')) && !holds_messages(column.field, cell)) return text;
  if (std::optional<std::string> json = literal_as_json(cell))
    return is_list || is_conversation(parse_json(*json, records_.text().path())) ? *std::move(json) : text;
  if (column.field != "labels") {
    fail(record.line,
         fmt::format(
             "field '{}' holds a list that is cut off or broken; write it with json.dumps, or use Parquet",
             header_[column.index]));
  }
  return text;  // Beside text, `labels` is often a column of class names, which nothing reads.
}

void CsvRows::fail(int64_t line, std::string_view problem) const {
  throw InputError("{}:{}: {}", records_.text().path(), line, problem);
}

}  // namespace peftrun
