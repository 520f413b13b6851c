#include "data/sources/card_parameters.hpp"

#include <algorithm>
#include <map>

#include "config/yaml/value.hpp"
#include "core/console/log.hpp"
#include "core/error.hpp"
#include "core/strings.hpp"
#include "data/readers/data_file.hpp"

namespace peftrun {
namespace {

using config::Node;
using Names = std::vector<std::string>;

[[noreturn]] void refuse(const Node& key) {
  throw InputError(
      "{}: the card's `{}: {}` changes the rows in a way that peftrun does not follow; save the data set "
      "with to_parquet, or read its files as they are with `files`",
      key.place, key.name, key.quoted());
}

bool flag_of(const Node& key) {
  const std::string word = loose_name(key.text);
  if (!is_one_of(word, {"true", "yes", "on", "false", "no", "off"})) refuse(key);
  return is_one_of(word, {"true", "yes", "on"});
}

int64_t count_of(const Node& key) {
  const std::optional<int64_t> count = config::parse_integer(key.text);
  if (!count || *count < 0) refuse(key);
  return *count;
}

// pandas takes a longer delimiter for a regular expression, in which \t is a tab.
std::string byte_of(const Node& key) {
  if (key.text == "\\t") return "\t";
  if (key.text.size() != 1 || is_one_of(key.text, {"\n", "\r"})) refuse(key);
  return key.text;
}

// Of a list of names, or of features.
Names names_of(const Node& key) {
  if (!key.is_list() || key.children.empty()) refuse(key);
  Names names;
  for (const Node& item : key.children) {
    const Node* name = item.is_map() ? item.find("name") : &item;
    if (name == nullptr || !name->is_scalar()) refuse(key);
    names.push_back(name->text);
  }
  return names;
}

// From Python's name to iconv's. Empty for UTF-8, and where a byte order mark must tell.
std::string encoding_of(const Node& key) {
  const std::string loose = loose_name(key.text);
  if (!key.is_scalar() || key.text.find('/') != std::string::npos) refuse(key);
  if (loose.starts_with("utf") && (loose.ends_with("le") || loose.ends_with("be")))
    return "utf-" + loose.substr(3);
  if (loose.starts_with("utf") || loose == "ascii") return "";
  std::string name = loose.starts_with("latin") ? loose : key.text;
  std::ranges::replace(name, '_', '-');
  return name;
}

// How fast a loader reads, how it types or marks a value, which stays text here, and what it does with a
// fault, which is always an error here.
bool changes_no_row(const Node& key) {
  return is_one_of(key.name, {"batch_size",       "block_size",
                              "chunksize",        "date_format",
                              "decimal",          "encoding_errors",
                              "engine",           "error_bad_lines",
                              "float_precision",  "fragment_scan_options",
                              "keep_default_na",  "mangle_dupe_cols",
                              "memory_map",       "na_filter",
                              "on_bad_files",     "on_bad_lines",
                              "on_mixed_types",   "parse_agent_traces",
                              "skip_blank_lines", "use_threads",
                              "verbose",          "warn_bad_lines"});
}

// These return false for a key that their loader does not have.
bool read_text_key(const Node& key, ReadOptions& options) {
  if (key.name == "sample_by") {
    if (!is_one_of(key.text, {"line", "paragraph", "document"})) refuse(key);
    options.sample_by = key.text;
  } else if (key.name == "keep_linebreaks") {
    options.keep_linebreaks = flag_of(key);
  } else {
    return key.name == "features";  // It only names the one column.
  }
  return true;
}

bool read_json_key(const Node& key, ReadOptions& options) {
  if (key.name != "field") return key.name == "features";  // It must list every field.
  if (!key.is_scalar()) refuse(key);
  options.field = key.text;
  return true;
}

// Where `features` is given too, it can only narrow the choice.
void choose_columns(const Node& key, ReadOptions& options) {
  Names names = names_of(key);
  if (options.columns.empty() || names.size() < options.columns.size()) options.columns = std::move(names);
}

bool read_parquet_key(const Node& key, ReadOptions& options) {
  if (key.name == "filters") refuse(key);
  if (key.name != "columns" && key.name != "features") return false;
  choose_columns(key, options);
  return true;
}

bool read_table_key(const Node& key, ReadOptions& options) {
  const std::string& name = key.name;
  const std::map<std::string, std::string> defaults{
      {"doublequote", "true"}, {"index_col", "false"}, {"lineterminator", "\n"}, {"skipfooter", "0"}};
  if (name == "delimiter" || name == "sep") {
    if (name == "delimiter" || options.delimiter.empty()) options.delimiter = byte_of(key);
  } else if (name == "column_names" || name == "names") {
    if (name == "column_names" || options.column_names.empty()) options.column_names = names_of(key);
  } else if (name == "header") {
    if (key.text != "infer") options.header = count_of(key);
  } else if (name == "skiprows") {
    options.skipped_lines = count_of(key);
  } else if (name == "skipinitialspace") {
    options.skips_space = flag_of(key);
  } else if (name == "quotechar") {
    if (!options.quote.empty()) options.quote = byte_of(key);
  } else if (name == "quoting") {
    constexpr int64_t kQuoteNone = 3;
    if (count_of(key) == kQuoteNone) options.quote.clear();
  } else if (name == "usecols" || name == "features") {
    const auto is_position = [](const Node& item) {
      return !item.is_quoted && config::parse_integer(item.text);
    };
    if (std::ranges::any_of(key.children, is_position)) refuse(key);
    choose_columns(key, options);
  } else if (defaults.contains(name)) {
    if (key.text != defaults.at(name) && loose_name(key.text) != defaults.at(name)) refuse(key);
  } else if (is_one_of(name, {"comment", "converters", "dialect", "escapechar", "false_values", "na_values",
                              "nrows", "prefix", "thousands", "true_values"})) {
    refuse(key);
  } else {
    return false;
  }
  return true;
}

// Once the card says anything of the table's layout, the rest is as pandas has it, and is not guessed.
void complete_table(std::span<const Node> parameters, const std::string& file, ReadOptions& options) {
  const auto is_no_header = [](const Node& key) { return key.name == "header" && key.is_empty(); };
  options.has_header =
      std::ranges::none_of(parameters, is_no_header) && (options.column_names.empty() || options.header >= 0);
  const bool states_layout = !options.has_header || options.header >= 0 || options.skips_space;
  if (states_layout && options.delimiter.empty())
    options.delimiter = file.ends_with(".tsv") || file.ends_with(".tsv.gz") ? "\t" : ",";
}

}  // namespace

ReadOptions read_card_parameters(std::span<const Node> parameters, const std::string& first_file) {
  using enum FileKind;
  const FileKind kind = kind_by_name(first_file).value();
  const std::map<FileKind, bool (*)(const Node&, ReadOptions&)> readers{
      {kText, read_text_key}, {kJson, read_json_key}, {kParquet, read_parquet_key}, {kTable, read_table_key}};
  ReadOptions options;
  for (const Node& key : parameters) {
    if (key.is_empty() || changes_no_row(key)) continue;
    if (key.name == "encoding" && kind != kParquet) {
      options.encoding = encoding_of(key);
    } else if (!readers.at(kind)(key, options)) {
      log::warn("{}: `{}` is no parameter for a file such as {}, so it has no effect, as in `datasets`",
                key.place, key.name, first_file);
    }
  }
  if (kind == kTable) complete_table(parameters, first_file, options);
  return options;
}

}  // namespace peftrun
