// The types of the data section's settings.
#include <fmt/format.h>

#include "config/split.hpp"
#include "config/types/types.hpp"
#include "core/strings.hpp"

namespace peftrun::config {
namespace {

constexpr std::array kFields{"prompt",   "completion", "text",          "input_ids", "labels", "chosen",
                             "rejected", "messages",   "conversations", "system",    "tools",  "instruction",
                             "input",    "output",     "history",       "answer",    "label"};
constexpr std::array kSourceKeys{"path",    "subset",  "split",    "files", "revision", "format",
                                 "columns", "compose", "fraction", "shard", "sample_by"};
constexpr double kLargestFraction = 1000;

bool is_among(std::span<const char* const> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

std::vector<std::string> strings(std::span<const char* const> names) { return {names.begin(), names.end()}; }

// `item` says what each of our fields' names leads to.
Columns read_field_map(const Value& value, const char* item) {
  if (!value.node().is_map()) value.reject();
  Columns columns;
  read_each(value.node(), [&](const Node& entry) {
    const Value column = value.child(entry, item);
    if (is_among(kFields, entry.name)) {
      if (!entry.is_empty()) columns[entry.name] = column.text();
    } else if (is_among(kFields, entry.text)) {
      column.fail(fmt::format("the two names look swapped; write {{{}: {}}}", entry.text, entry.name));
    } else {
      column.reject_name(strings(kFields));
    }
  });
  return columns;
}

Type<Columns> field_map(std::string allowed, const char* item) {
  return {
      std::move(allowed),
      fmt::format(
          R"({{"type": "object", "propertyNames": {}, "additionalProperties": {{"type": ["string", "number", "null"]}}}})",
          names_schema(strings(kFields))),
      [item](const Value& value) { return read_field_map(value, item); }};
}

Type<Columns> compose() {
  return field_map("a map of our field names to templates, such as {prompt: 'Q: {{ question }}'}",
                   "a template, in quotes");
}

Type<std::string> source_path() { return path("a file, a glob, a folder or a hub id"); }

std::string read_split(const Value& value) {
  if (!parse_split(value.text())) value.reject();
  return value.text();
}

double read_fraction(const Value& value) {
  const std::optional<double> percent = parse_amount(value.text(), "%");
  const double fraction = percent ? *percent / 100 : value.number();
  if (fraction <= 0 || fraction > kLargestFraction) value.reject();
  return fraction;
}

DataShard read_shard(const Value& value) {
  const Node* count = value.node().is_map() ? value.node().find("count") : nullptr;
  if (count == nullptr) value.reject();
  DataShard shard{.count = integer(1).read_child(value, *count)};
  read_each(value.node(), [&](const Node& entry) {
    if (entry.name == "index") {
      if (!entry.is_empty()) shard.index = integer(0, shard.count - 1).read_child(value, entry);
    } else if (entry.name != "count") {
      value.child(entry, "").reject_name(std::vector<std::string>{"index", "count"});
    }
  });
  return shard;
}

Type<DataShard> shard() {
  return {
      "a map such as {index: 0, count: 4}",
      fmt::format(
          R"({{"type": "object", "properties": {{"index": {}, "count": {}}}, "required": ["count"], "additionalProperties": false}})",
          integer(0).schema, integer(1).schema),
      read_shard,
      [](const DataShard& shard) { return OrderedJson{{"index", shard.index}, {"count", shard.count}}; }};
}

Type<std::string> sample_by() {
  return choice<std::string>({{"line", "line"}, {"paragraph", "paragraph"}, {"document", "document"}});
}

void read_source_key(const Value& value, const Node& entry, DataSource& source) {
  if (entry.name == "path") {
    source.path = source_path().read_child(value, entry);
  } else if (entry.name == "subset") {
    source.subset = text("a subset's name").read_child(value, entry);
  } else if (entry.name == "split") {
    source.split =
        read_split(value.child(entry, "a split such as train, 'train[:20%]' or 'train[100:]+test'"));
  } else if (entry.name == "files") {
    source.files = list_of("a pattern, or a list of them", text("a pattern")).read_child(value, entry);
  } else if (entry.name == "revision") {
    source.revision = text("a branch, a tag or a commit").read_child(value, entry);
  } else if (entry.name == "format") {
    source.format = row_format().read_child(value, entry);
  } else if (entry.name == "columns") {
    source.columns = columns().read_child(value, entry);
  } else if (entry.name == "compose") {
    source.compose = compose().read_child(value, entry);
  } else if (entry.name == "shard") {
    source.shard = shard().read_child(value, entry);
  } else if (entry.name == "sample_by") {
    source.sample_by = sample_by().read_child(value, entry);
  } else {
    source.fraction =
        read_fraction(value.child(entry, fmt::format("a number above 0, at most {}", kLargestFraction)));
  }
}

DataSource read_source(const Value& value) {
  if (!value.node().is_map()) return {.path = source_path().read(value)};
  DataSource source;
  read_each(value.node(), [&](const Node& entry) {
    if (!is_among(kSourceKeys, entry.name)) value.child(entry, "").reject_name(strings(kSourceKeys));
    if (!entry.is_empty()) read_source_key(value, entry, source);
  });
  if (source.path.empty())
    value.fail(value.node().quoted() + " has no path; add one, such as path: train.jsonl");
  if (!source.subset.empty() && !source.files.empty())
    value.fail("`subset` and `files` are two ways to choose the files; keep one");
  if (source.columns && !source.compose.empty())
    value.fail("`columns` and `compose` are two ways to give the fields; keep one");
  return source;
}

std::vector<DataSource> read_sources(const Value& value) {
  if (!value.node().is_list()) return {read_source(value)};
  if (value.node().children.empty()) value.reject();
  std::vector<DataSource> sources;
  read_each(value.node(), [&](const Node& item) {
    sources.push_back(read_source(value.child(item, "a file, a glob, a folder or a hub id, or {path, ...}")));
  });
  return sources;
}

OrderedJson write_sources(const std::vector<DataSource>& sources) {
  OrderedJson list = OrderedJson::array();
  for (const DataSource& source : sources) {
    OrderedJson entry = {{"path", source.path}};
    if (!source.subset.empty()) entry["subset"] = source.subset;
    if (!source.split.empty()) entry["split"] = source.split;
    if (!source.files.empty()) entry["files"] = source.files;
    if (!source.revision.empty()) entry["revision"] = source.revision;
    if (source.format) entry["format"] = row_format().write(*source.format);
    if (source.columns) entry["columns"] = *source.columns;
    if (!source.compose.empty()) entry["compose"] = source.compose;
    if (source.fraction != 1) entry["fraction"] = source.fraction;
    if (source.shard.count > 1) entry["shard"] = shard().write(source.shard);
    if (!source.sample_by.empty()) entry["sample_by"] = source.sample_by;
    list.push_back(entry.size() == 1 ? OrderedJson(source.path) : entry);
  }
  return list;
}

std::string sources_schema() {
  const std::string name = text("").schema;
  const std::string fraction = any_of({positive(kLargestFraction).schema, amount_schema("%")});
  const std::array<std::string, kSourceKeys.size()> schemas{name,
                                                            name,
                                                            name,
                                                            any_of({name, list_schema(name)}),
                                                            name,
                                                            row_format().schema,
                                                            columns().schema,
                                                            compose().schema,
                                                            fraction,
                                                            shard().schema,
                                                            sample_by().schema};
  std::vector<std::string> members;
  members.reserve(schemas.size());
  for (size_t i = 0; i < schemas.size(); ++i)
    members.push_back(
        fmt::format(R"("{}": {})", kSourceKeys.at(i), any_of({schemas.at(i), R"({"type": "null"})"})));
  const std::string source = fmt::format(
      R"({{"type": ["string", "object"], "properties": {{{}}}, "required": ["path"], "additionalProperties": false}})",
      join(members));
  return any_of({source, list_schema(source)});
}

EvalData read_eval(const Value& value) {
  const Node& node = value.node();
  if (node.is_list() && node.children.empty()) return {};
  const std::optional<double> percent = parse_amount(node.text, "%");
  const std::optional<double> number = percent ? *percent / 100 : parse_number(node.text);
  if (!number) return {.sources = read_sources(value)};
  if (*number > 0 && *number < 1) return {.share = number};
  // 1.0 could mean every row or one.
  if (percent || (*number == 1 && node.text != "1")) value.reject();
  return {.count = integer(1).read(value)};
}

OrderedJson write_eval(const EvalData& eval) {
  if (eval.share) return *eval.share;
  if (eval.count) return *eval.count;
  return eval.sources.empty() ? OrderedJson() : write_sources(eval.sources);
}

}  // namespace

Type<RowFormat> row_format() {
  using enum RowFormat;
  return choice<RowFormat>({{"auto", kAuto},
                            {"tokens", kTokens},
                            {"chat", kChat},
                            {"alpaca", kAlpaca},
                            {"completion", kCompletion},
                            {"text", kText},
                            {"preference", kPreference}});
}

Type<Columns> columns() {
  return field_map("a map of our field names to the file's, such as {prompt: question, completion: answer}",
                   "the name of a field in the file");
}

Type<std::vector<DataSource>> data_sources() {
  return {
      "a file, a glob, a folder or a hub id; {path, subset, split, files, revision, format, columns, "
      "compose, fraction, shard, sample_by}; or a list of these",
      sources_schema(), read_sources, write_sources};
}

Type<EvalData> eval_data() {
  return {"files, as for data.train; or a share (0.05) or a count (1000) of its rows",
          any_of({sources_schema(), positive().schema}), read_eval, write_eval};
}

}  // namespace peftrun::config
