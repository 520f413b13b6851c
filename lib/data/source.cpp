#include "data/source.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/log.hpp"
#include "data/row.hpp"
#include "data/splits.hpp"

namespace peftrun {
namespace {

// Truncates the row where that is its fate.
Fate fit(EncodedRow& row, int64_t max_length, TooLong too_long) {
  if (!row.example().is_scorable()) return Fate::kNoTarget;
  if (row.example().longest_sequence() <= max_length) return Fate::kKept;
  if (too_long == TooLong::kDrop) return Fate::kTooLong;
  row.truncate(max_length);
  return row.example().is_scorable() ? Fate::kTruncated : Fate::kNoTargetLeft;
}

// Alpaca and preference rows may or may not, so this asks the format itself.
bool uses_template(const FormatSpec& format, const Row& row, EncodingRules rules) {
  if (rules.chat_template == nullptr || !format.may_use_template()) return false;
  const std::vector<int32_t> ids = format.encode(row, rules).input_ids;
  rules.chat_template = nullptr;
  try {
    return format.encode(row, rules).input_ids != ids;
  } catch (const InputError&) {
    return true;
  }
}

}  // namespace

Source::Source(const DataSource& entry, const SourceFiles& paths, const DataConfig& config,
               const SourceRules& rules, uint64_t sample_key)
    : name_(entry.path),
      columns_(entry.compose.empty() ? entry.columns.value_or(config.columns) : Columns()),
      composer_(entry.compose),
      rules_(rules),
      fraction_(entry.fraction),
      shard_(entry.shard),
      sample_key_(sample_key) {
  const std::vector<SplitPart> slices = parse_split(entry.split).value();
  std::vector<std::string> empty;
  for (size_t part = 0; part < slices.size(); ++part) {
    const size_t first = files_.size();
    for (const std::string& path : paths.parts.at(part)) {
      if (!add_file(path, entry.format.value_or(config.format), paths.options)) empty.push_back(path);
    }
    parts_.push_back({slices[part], first, files_.size()});
  }
  if (files_.empty())
    throw InputError("{}: the file has no rows; check that it was written whole", empty.front());
  if (!empty.empty()) log::warn("{}: there are no rows in {}", name_, list_some(empty));
  for (const auto& column : columns_) {
    const std::string& field = column.first;
    const auto reads = [&](const FormatSpec* format) { return format->reads(field); };
    if (field == column.second || std::ranges::any_of(files_, reads, &File::format)) continue;
    log::warn("{}: the column {{{}: {}}} is not used, since the rows are read in the {} format", name_, field,
              column.second, files_.front().format->name);
  }
}

// False if it has no rows.
bool Source::add_file(const std::string& path, RowFormat wanted, const ReadOptions& options) {
  File file{DataFile(path, columns_, wanted, options), nullptr, "", static_cast<int64_t>(fs::file_size(path)),
            fs::last_write_time(path)};
  const std::optional<RawRow> first = file.data.open()->next();
  if (!first) return false;
  if (const std::string warning = file.data.warning(); !warning.empty()) log::warn("{}", warning);
  const RawRow composed = composer_.compose(path, *first).value_or(*first);
  const Row row(path, composed, columns_);
  file.format = &choose_format(wanted, rules_.encoding.objective, row);
  files_.push_back(std::move(file));
  files_.back().first_record = encode(files_.size() - 1, *first);
  if (files_.size() == 1) is_chat_ = uses_template(*files_.back().format, row, rules_.encoding);
  return true;
}

std::string Source::encode(size_t file, const RawRow& raw) const {
  const FormatSpec& format = *files_[file].format;
  const std::string& path = files_[file].data.path();
  const std::optional<RawRow> composed = composer_.compose(path, raw);
  EncodedRow row = format.encode(Row(path, composed ? *composed : raw, columns_), rules_.encoding);
  TokenRecord record{.file = static_cast<int32_t>(file), .line = raw.line, .item = raw.item};
  record.fate =
      fit(row, rules_.max_length, rules_.too_long == TooLong::kAuto ? format.too_long : rules_.too_long);
  if (!record.is_dropped()) {
    record.caution = row.caution;
    record.example = row.example();
  }
  return record.serialize();
}

void Source::check_unchanged() const {
  for (const File& file : files_) {
    const std::string& path = file.data.path();
    if (std::cmp_equal(fs::file_size(path), file.bytes) && fs::last_write_time(path) == file.modified)
      continue;
    throw InputError("{}: it changed while it was being read; run again once it is written", path);
  }
}

}  // namespace peftrun
