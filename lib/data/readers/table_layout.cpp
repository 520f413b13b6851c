#include "data/readers/table_layout.hpp"

#include <algorithm>
#include <set>
#include <span>
#include <tuple>

#include "core/error.hpp"
#include "data/readers/csv_records.hpp"

namespace peftrun {
namespace {

constexpr size_t kSampleRecords = 50;
constexpr int64_t kLongestSampleBytes = kMiB;
constexpr size_t kLongestName = 200;

// As many as parse. With a wrong delimiter, the quotes soon make no sense.
std::vector<CsvRecord> sample_records(const fs::path& path, const std::string& delimiter,
                                      const ReadOptions& options) {
  CsvRecords reader(path, delimiter, options, kLongestSampleBytes);
  std::vector<CsvRecord> records;
  try {
    while (records.size() < kSampleRecords) {
      std::optional<CsvRecord> record = reader.next();
      if (!record) break;
      for (std::string& cell : record->cells) cell = cell.substr(0, kLongestName);
      records.push_back(std::move(*record));
    }
  } catch (const ExpansionError&) {
    throw;
  } catch (const InputError&) {
    return records;  // With the right delimiter, reading the rows reports the fault.
  }
  return records;
}

int64_t count_known(const CsvRecord& record, const FieldNames& names) {
  std::set<std::string_view> fields;
  for (const std::string& cell : record.cells) fields.insert(names.ours(cell));
  fields.erase("");
  return std::ssize(fields);
}

// A row may hold a word such as "text" too. So a single known name makes a header only of a record that has
// nothing above it but titles, which are narrower or fill one cell.
TableLayout find_header(std::span<const CsvRecord> records, const FieldNames& names) {
  TableLayout layout;
  size_t widest = 0;
  for (int64_t i = 0; i < std::ssize(records); ++i) {
    const size_t width = records[i].width();
    const int64_t known = count_known(records[i], names);
    const bool is_below_titles = width > widest || (widest == 1 && records[i].cells.size() == 1);
    if (known > layout.known_names && (known > 1 || is_below_titles)) {
      layout = {.title_records = i, .known_names = known};
    } else if (layout.known_names == 0 && widest < 2 && width >= 2) {
      layout.title_records = i;
    }
    widest = std::max(widest, width);
  }
  return layout;
}

}  // namespace

TableLayout find_table_layout(const fs::path& path, const FieldNames& names, const ReadOptions& options) {
  TableLayout best;
  std::tuple<int64_t, bool, size_t, size_t> best_score{-1, false, 0, 0};
  for (const std::string delimiter : {",", ";", "\t", "|", ", ", "; "}) {
    const std::vector<CsvRecord> records = sample_records(path, delimiter, options);
    if (records.empty()) continue;
    TableLayout layout = find_header(records, names);
    const std::span table = std::span(records).subspan(layout.title_records);
    const size_t columns = table.front().cells.size();
    layout.delimiter = columns > 1 ? delimiter : "";
    layout.is_regular =
        columns > 1 && table.size() > 1 &&
        std::ranges::all_of(table, [&](const CsvRecord& row) { return row.cells.size() == columns; });
    // A space belongs to the delimiter only if the header and every row have one there.
    const bool is_padded = columns > 1 && table.front().spaces == columns - 1 &&
                           std::ranges::none_of(table, &CsvRecord::lacks_space);
    if (delimiter.size() > 1 && !is_padded) continue;
    const std::tuple score{layout.known_names, layout.is_regular, columns, delimiter.size()};
    if (score > best_score) {
      best_score = score;
      best = layout;
    }
  }
  return best;
}

}  // namespace peftrun
