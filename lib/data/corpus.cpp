#include "data/corpus.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "data/sources/sampler.hpp"

namespace peftrun {
namespace {

// Counts the rows of one source that something happened to.
class Tally {
 public:
  explicit Tally(const Source& source) : source_(source) {}

  void add(std::string_view what, const TokenRecord& record) {
    auto found = entries_.find(what);
    if (found == entries_.end()) found = entries_.emplace(what, Entry{.first_place = place_of(record)}).first;
    ++found->second.rows;
  }

  // Such as "train.jsonl: 3 rows dropped ... (first at line 7)".
  void append_lines(std::vector<std::string>& lines) const {
    for (const auto& [what, entry] : entries_) {
      lines.push_back(fmt::format("{}: {} {} (first at {})", source_.name(), counted(entry.rows, "row"), what,
                                  entry.first_place));
    }
  }

 private:
  struct Entry {
    int64_t rows = 0;
    std::string first_place;
  };

  std::string place_of(const TokenRecord& record) const {
    const std::string& path = source_.files().at(record.file).data.path();
    if (path != source_.name()) return describe_place(path, record.line, record.item);
    return record.item > 0 ? fmt::format("row {}", record.item) : fmt::format("line {}", record.line);
  }

  const Source& source_;
  std::map<std::string, Entry, std::less<>> entries_;
};

std::map<Fate, std::string> describe_fates(int64_t max_length) {
  const std::string limit = fmt::format("data.max_length, {} tokens", max_length);
  return {{Fate::kTruncated, "truncated to " + limit},
          {Fate::kNoLabel, "dropped for having no trained token"},
          {Fate::kTooLong, "dropped for having more than " + limit},
          {Fate::kNoLabelLeft, "dropped for having no trained token within " + limit}};
}

void report_formats(const Source& source, const std::vector<int64_t>& rows_by_file) {
  std::map<std::string, int64_t> rows_by_format;
  std::set<std::string> remarks;
  for (size_t i = 0; i < rows_by_file.size(); ++i) {
    const Source::File& file = source.files()[i];
    if (rows_by_file[i] == 0) continue;
    rows_by_format[fmt::format("in the {} format, from {}", file.format->name, file.data.description())] +=
        rows_by_file[i];
    if (!file.remark.empty()) remarks.insert(file.remark);
  }
  if (rows_by_format.empty())
    throw InputError("{}: its `split` takes none of its rows; widen the slice", source.name());
  for (const auto& [format, rows] : rows_by_format)
    log::info("{}: {} {}", source.name(), counted(rows, "row"), format);
  for (const std::string& remark : remarks) log::info("{}: {}", source.name(), remark);
}

}  // namespace

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void Corpus::add(const Source& source, const TokenFile& tokens) {
  const std::map<Fate, std::string> fates = describe_fates(source.rules().max_length);
  std::vector<int64_t> rows_by_file(source.files().size());
  Tally tally(source);
  FieldReport fields;
  int64_t split_rows = 0;
  int64_t later_pieces = 0;
  for (std::string_view rest = tokens.records; !rest.empty();
       rest.remove_prefix(TokenRecord::size_at(rest))) {
    const TokenRecord record = TokenRecord::at(rest);
    if (!record.is_same_row) {
      ++rows_read_;
      if (rows_by_file.at(record.file)++ == 0)
        fields.add(source.files()[record.file].first_fields.serialize_beyond({}));
    }
    fields.add(record.fields);
    if (const auto fate = fates.find(record.fate); fate != fates.end()) tally.add(fate->second, record);
    if (!record.caution.empty()) tally.add(record.caution, record);
    if (record.fate == Fate::kTruncated) ++counts_.truncated;
    if (record.fate == Fate::kSplit) ++split_rows;
    if (record.fate == Fate::kLaterPiece) ++later_pieces;
    if (record.is_dropped()) {
      ++counts_.dropped;
      continue;
    }
    const int64_t number = rows_read_ - 1;
    if (row_numbers_.empty() || row_numbers_.back() != number) ++usable_rows_;
    examples_.add_view(record.example);
    row_numbers_.push_back(number);
  }
  counts_.split += split_rows;
  spans_.push_back({size(), source.fraction(), source.sample_key(), tokens.mapping, &source, tokens.records});
  report_formats(source, rows_by_file);
  fields.log(source.name());
  if (split_rows > 0) {
    log::info("{}: {} split into {} of at most data.max_length, {} tokens", source.name(),
              counted(split_rows, "row"), counted(split_rows + later_pieces, "example"),
              source.rules().max_length);
  }
  tally.append_lines(warnings_);
}

std::string Corpus::place_of(int64_t row_number) const {
  for (const Span& span : spans_) {
    for (std::string_view rest = span.records; !rest.empty();
         rest.remove_prefix(TokenRecord::row_size_at(rest))) {
      if (row_number-- > 0) continue;
      const TokenRecord record = TokenRecord::at(rest);
      return describe_place(span.source->files().at(record.file).data.path(), record.line, record.item);
    }
  }
  throw std::logic_error("internal error: a row's number lies within the corpus");
}

Dataset Corpus::select(const std::function<bool(int64_t)>& is_wanted, Repeats repeats) const {
  Dataset selected;
  int64_t start = 0;
  for (const Span& span : spans_) {
    selected.keep_alive(span.mapping);
    const int64_t first = selected.size();
    for (; start < span.end; ++start) {
      if (is_wanted(row_numbers_[start])) selected.add_view(examples_[start]);
    }
    if (repeats == Repeats::kOnce || span.fraction <= 1) continue;
    const int64_t rows = selected.size() - first;
    for (int64_t missing = std::llround(span.fraction * static_cast<double>(rows)) - rows; missing > 0;
         missing -= rows) {
      Sampler sampler(std::min(missing, rows), rows, span.sample_key);
      for (int64_t i = first; i < first + rows; ++i, sampler.advance()) {
        if (sampler.takes_next()) selected.add_view(selected[i]);
      }
    }
  }
  return selected;
}

std::vector<int64_t> Corpus::rows_of(const Dataset& selected) const {
  std::map<const int32_t*, int64_t> by_view;
  for (int64_t i = 0; i < size(); ++i) by_view.emplace(examples_[i].input_ids.data(), row_numbers_[i]);
  std::vector<int64_t> rows(selected.size());
  for (int64_t i = 0; i < selected.size(); ++i) rows[i] = by_view.at(selected[i].input_ids.data());
  return rows;
}

}  // namespace peftrun
