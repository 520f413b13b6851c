#include "data/readers/data_file.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.hpp"
#include "data/readers/csv_rows.hpp"
#include "data/readers/json_rows.hpp"
#include "data/readers/parquet_rows.hpp"
#include "data/readers/text_rows.hpp"

namespace peftrun {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kUnpack = "unpack it, or pack it with gzip";
constexpr std::string_view kToParquet = "save the data set with to_parquet";

struct Signature {
  std::string_view start;
  std::string_view kind;
  std::string_view remedy;
};

constexpr auto kRefused = std::to_array<Signature>({
    {"\x28\xb5\x2f\xfd", "a zstd file", kUnpack},
    {"\3757zXZ", "an xz file", kUnpack},
    {"BZh91AY", "a bzip2 file", kUnpack},
    {"\x1f\x8b", "a gzip file inside a gzip file", "unpack it once"},
    {"PK\x03\x04", "a zip archive or a spreadsheet", "unpack it, or save the sheet as 'CSV UTF-8'"},
    {"\xd0\xcf\x11\xe0", "an old Office document", "save the sheet as 'CSV UTF-8'"},
    {"%PDF-", "a PDF document", "extract its text"},
    {"ARROW1", "an Arrow file", kToParquet},
    {"\xff\xff\xff\xff", "an Arrow file", kToParquet},
});

[[noreturn]] void refuse(const std::string& path, std::string_view kind, std::string_view remedy) {
  throw InputError("{}: it is {}, which peftrun does not read; {}", path, kind, remedy);
}

// Refuses the kinds that are neither Parquet nor text.
bool is_parquet(const std::string& path) {
  ByteStream bytes(path);
  const std::string head = bytes.next_block();
  for (const Signature& signature : kRefused) {
    if (head.starts_with(signature.start)) refuse(path, signature.kind, signature.remedy);
  }
  constexpr size_t kTarMark = 257;
  if (head.size() > kTarMark && head.compare(kTarMark, 5, "ustar") == 0 && head[kTarMark - 1] == '\0')
    refuse(path, "a tar archive", "unpack it, and give the folder");
  if (!head.starts_with("PAR1")) return false;
  if (bytes.is_gzip()) refuse(path, "Parquet inside a gzip file", "unpack it");
  return true;
}

std::string_view without_blanks(std::string_view text) {
  text = without_byte_order_marks(text);
  return text.substr(std::min(text.find_first_not_of(" \t\n"), text.size()));
}

// Prose may start with a bracket too: "[Chapter 1]".
bool starts_as_json(std::string_view head) {
  if (head.starts_with('[')) head = without_blanks(head.substr(1));
  return head.starts_with('{') && without_blanks(head.substr(1)).find_first_of("\"'}") == 0;
}

bool starts_as_page(std::string_view head) {
  const std::string start = loose_name(head.substr(0, 20));
  return start.starts_with("<!doctypehtml") || start.starts_with("<html") || start.starts_with("<?xml");
}

}  // namespace

std::optional<FileKind> kind_by_name(std::string_view name) {
  using enum FileKind;
  constexpr auto kEndings = std::to_array<std::pair<std::string_view, FileKind>>({{".jsonl", kJson},
                                                                                  {".json", kJson},
                                                                                  {".ndjson", kJson},
                                                                                  {".csv", kTable},
                                                                                  {".tsv", kTable},
                                                                                  {".txt", kText},
                                                                                  {".parquet", kParquet}});
  std::string loose = loose_name(name);
  if (loose.ends_with(".gz")) loose.resize(loose.size() - ".gz"sv.size());
  for (const auto& [ending, kind] : kEndings) {
    if (loose.ends_with(ending)) return kind;
  }
  return std::nullopt;
}

DataFile::DataFile(std::string path, Columns columns, RowFormat format, ReadOptions options)
    : path_(std::move(path)), columns_(std::move(columns)), options_(std::move(options)) {
  kind_ = is_parquet(path_) ? FileKind::kParquet : kind_of_text(format);
  if (!options_.sample_by.empty() &&
      (kind_ != FileKind::kText || kind_by_name(path_).value_or(kind_) != kind_))
    throw InputError("{}: `sample_by` cuts plain text into rows, and this is a file of rows; remove it",
                     path_);
}

FileKind DataFile::kind_of_text(RowFormat format) {
  using enum FileKind;
  if (!options_.sample_by.empty()) return kText;
  if (!options_.field.empty()) return kJson;
  if (!options_.delimiter.empty()) {
    layout_ = {.delimiter = options_.delimiter + (options_.skips_space ? " " : ""),
               .title_records = std::max<int64_t>(options_.header, 0)};
    return kTable;
  }
  TextStream text(path_, options_.encoding);
  text.skip_blank_lines();
  const std::string_view head = without_blanks(text.peek());
  if (starts_as_json(head)) return kJson;
  if (starts_as_page(head)) refuse(path_, "a web page or XML", "if it was downloaded, fetch the raw file");

  const std::optional<FileKind> named = kind_by_name(path_);
  if ((named == kJson || named == kTable) && head.starts_with("```"))
    refuse(path_, "a Markdown code block", "remove the lines of ``` above and below the rows");
  layout_ = find_table_layout(path_, FieldNames(columns_), options_);
  if (named == kTable || (layout_.known_names > 0 && layout_.is_regular)) return kTable;
  if (named == kText) {
    // Excel saves "Unicode text" as a .txt with tabs. Prose that merely holds a field's name is no table.
    const bool has_tabs = layout_.is_regular && layout_.delimiter == "\t" && format != RowFormat::kText;
    return has_tabs || (layout_.known_names > 1 && layout_.title_records == 0) ? kTable : kText;
  }
  if (layout_.known_names > 0 && (layout_.known_names > 1 || layout_.title_records == 0)) return kTable;
  // Whatever stands above the rows is then an error at its own line.
  if (named == kJson || head.find("\n{\"") != std::string_view::npos) return kJson;
  if (named == kParquet) refuse(path_, "named as Parquet, but is other text", "fetch it again, or rename it");
  return layout_.is_regular && format != RowFormat::kText ? kTable : kText;
}

std::string DataFile::description() const {
  const std::string options = options_.serialize();
  return describe_kind() + (options.empty() ? "" : ", read with " + options);
}

std::string DataFile::describe_kind() const {
  if (kind_ == FileKind::kJson) return "JSON";
  if (kind_ == FileKind::kParquet) return "Parquet";
  if (kind_ == FileKind::kText)
    return options_.sample_by.empty() ? "plain text, a row on each line" : "plain text";
  if (layout_.delimiter.empty()) return "a table of one column";
  return layout_.delimiter == "\t" ? "a table with tabs between fields"
                                   : fmt::format("a table with '{}' between fields", layout_.delimiter);
}

std::string DataFile::warning() const {
  if (kind_ != FileKind::kTable || layout_.title_records == 0 || options_.header >= 0) return "";
  return fmt::format(
      "{}: the header is on line {}; what stands above it is taken for a title, and is not read", path_,
      CsvRows(path_, layout_, FieldNames(columns_), options_).header_line());
}

std::unique_ptr<RowStream> DataFile::open() const {
  const std::string text_field = columns_.contains("text") ? columns_.at("text") : "text";
  if (kind_ == FileKind::kJson) return std::make_unique<JsonRows>(path_, text_field, options_);
  if (kind_ == FileKind::kParquet) return std::make_unique<ParquetRows>(path_, options_.columns);
  if (kind_ == FileKind::kTable)
    return std::make_unique<CsvRows>(path_, layout_, FieldNames(columns_), options_);
  return std::make_unique<TextRows>(path_, text_field, options_);
}

}  // namespace peftrun
