#include "data/sources/source.hpp"

#include <algorithm>
#include <utility>

#include "config/sections/data.hpp"
#include "core/console/log.hpp"
#include "core/error.hpp"
#include "core/sha256.hpp"
#include "data/formats/labelled_rows.hpp"
#include "data/formats/long_examples.hpp"
#include "data/formats/row.hpp"
#include "data/formats/row_context.hpp"
#include "data/sources/splits.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {
namespace {

// Every rank checks a file's first row, even where the tokens are cached. A whole book is not worth that.
constexpr size_t kMaxCheckedBytes = 65'536;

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

bool has_label(const FormatSpec& format, const EncodingRules& rules) {
  return rules.examples == ExampleKind::kLabelled && format.format != RowFormat::kPreference;
}

// What a table's header is known by, beside the usual fields.
Columns header_names(Columns columns, const EncodingRules& rules) {
  if (rules.examples != ExampleKind::kLabelled) return columns;
  for (const char* field : {kLabelField, kKtoTagField}) columns.try_emplace(field, field);
  return columns;
}

// For an example whose answer is scored whole.
void check_stays_whole(const Row& row, const EncodedExample& encoded, const LengthLimit& limit) {
  if (!encoded.restarts.empty())
    row.fail("the row packs several sequences, but has one label; give each a row of its own");
  const Example example = encoded.example();
  if (limit.too_long != TooLong::kSplit || example.longest_sequence() <= limit.max_length) return;
  row.fail(fmt::format(
      "{} has {} tokens, above data.max_length, {}, and an answer is scored whole, so it cannot be split; "
      "raise data.max_length, or set data.too_long: drop",
      example.is_pair() ? "a side of the pair" : "the example", example.longest_sequence(),
      limit.max_length));
}

}  // namespace

Source::Source(const DataSource& entry, const SourceFiles& paths, const DataConfig& config,
               const SourceRules& rules, uint64_t sample_key)
    : name_(entry.path),
      columns_(entry.compose.empty() ? entry.columns.value_or(config.columns) : Columns()),
      composer_(entry.compose),
      rules_(rules),
      field_rules_(rules.encoding),
      fraction_(entry.fraction),
      shard_(entry.shard),
      sample_key_(sample_key) {
  if (!entry.compose.empty()) field_rules_.ignore.clear();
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
  const auto is_read = [&](const std::string& field) {
    return (field == kAnswerField && field_rules_.reads_answer) ||
           std::ranges::any_of(files_, [&](const File& file) {
             return file.format->reads(field) ||
                    (field == kLabelField && has_label(*file.format, field_rules_));
           });
  };
  const std::string_view format = files_.front().format->name;
  for (const auto& [field, column] : columns_) {
    if (field == column || is_read(field)) continue;
    log::warn("{}: the column {{{}: {}}} is not used, since the rows are read in the {} format", name_, field,
              column, format);
  }
  for (const auto& [field, text] : entry.compose) {
    if (!is_read(field))
      log::warn("{}: compose.{} is not used, since the rows are read in the {} format", name_, field, format);
  }
}

// False if it has no rows.
bool Source::add_file(const std::string& path, RowFormat wanted, const ReadOptions& options) {
  File file{.data = DataFile(path, header_names(columns_, field_rules_), wanted, options),
            .bytes = static_cast<int64_t>(fs::file_size(path)),
            .modified = fs::last_write_time(path)};
  const std::optional<RawRow> first = file.data.open()->next();
  if (!first) return false;
  if (const std::string warning = file.data.warning(); !warning.empty()) log::warn("{}", warning);
  const std::optional<RawRow> composed = composer_.compose(path, *first);
  settle_format(file, composed ? *composed : *first, wanted);
  files_.push_back(std::move(file));
  if (first->json.size() <= kMaxCheckedBytes) {
    FieldReport fields;
    Sha256 hash;
    hash.add(encode(files_.size() - 1, *first, fields));
    files_.back().first_row_digest = hash.finish();
    files_.back().first_fields = std::move(fields);
  }
  return true;
}

void Source::settle_format(File& file, const RawRow& first, RowFormat wanted) {
  const EncodingRules& rules = field_rules_;
  file.columns = columns_;
  Row row(file.data.path(), first, file.columns);
  file.columns = with_usual_names(wanted, rules, row);  // The row sees this change.
  if (file.columns != columns_) {
    file.remark = fmt::format("{} is read as the instruction, and {} as the output",
                              row.describe("instruction"), row.describe("output"));
  }
  file.format = &choose_format(wanted, rules, row);
  erase_ignored(row, *file.format, rules.ignore);
  const bool has_system = file.format->format == RowFormat::kCompletion && has_system_field(row, rules);
  if (wanted == RowFormat::kAuto && (rules.prefers_chat || has_system)) {
    if (const FormatSpec* turns = format_as_turns(*file.format, rules, row)) {
      file.remark = fmt::format(
          "prompts and answers go through the chat template, since {}; data.format: {} keeps them plain",
          rules.prefers_chat ? "the adapter was trained on chats" : "the rows have a system prompt",
          file.format->name);
      file.format = turns;
    }
  }
  if (!files_.empty()) return;
  add_context(row, *file.format, rules);
  is_chat_ = uses_template(*file.format, row, rules_.encoding);
}

std::string Source::encode(size_t file, const RawRow& raw) const {
  FieldReport fields;
  return encode(file, raw, fields);
}

std::string Source::encode(size_t file, const RawRow& raw, FieldReport& fields) const {
  const FormatSpec& format = *files_[file].format;
  const std::string& path = files_[file].data.path();
  const EncodingRules& rules = field_rules_;
  const std::optional<RawRow> composed = composer_.compose(path, raw);
  Row row(path, composed ? *composed : raw, files_[file].columns);
  fields.unread = erase_ignored(row, format, rules.ignore);
  fields.in_prompt = add_context(row, format, rules);
  EncodedExample encoded = format.encode(row, rules_.encoding);
  if (has_label(format, rules)) encoded.feedback = read_feedback(row, rules);
  if (rules.reads_answer && row.has(kAnswerField)) row.json(kAnswerField);  // That marks it as read.
  check_unread_fields(row, format, rules_.encoding, fields);

  const std::string news = fields.serialize_beyond(files_[file].first_fields);
  const bool is_labelled = rules.examples == ExampleKind::kLabelled;
  const TooLong by_default = is_labelled ? TooLong::kDrop : format.too_long;
  const LengthLimit limit{.max_length = rules_.max_length,
                          .too_long = rules_.too_long == TooLong::kAuto ? by_default : rules_.too_long,
                          .is_auto = rules_.too_long == TooLong::kAuto,
                          .bos = rules.tokenizer != nullptr ? rules.tokenizer->bos_id() : std::nullopt,
                          .is_prompt = format.format == RowFormat::kPrompt,
                          .unpairs = is_labelled};
  if (is_labelled || encoded.example().is_pair()) check_stays_whole(row, encoded, limit);
  return make_records(
      std::move(encoded), limit,
      {.file = static_cast<int32_t>(file), .line = raw.line, .item = raw.item, .fields = news});
}

EncodedExample Source::encode_with_exchange(size_t file, const RawRow& raw) const {
  const auto& [data, format, columns] =
      std::tie(files_[file].data, *files_[file].format, files_[file].columns);
  const std::optional<RawRow> composed = composer_.compose(data.path(), raw);
  Row row(data.path(), composed ? *composed : raw, columns);
  erase_ignored(row, format, field_rules_.ignore);
  add_context(row, format, field_rules_);
  EncodingRules rules = rules_.encoding;
  rules.finds_last_exchange = true;
  return format.encode(row, rules);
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
