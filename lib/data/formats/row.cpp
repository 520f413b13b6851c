#include "data/formats/row.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.hpp"
#include "core/ordered_json.hpp"
#include "core/strings.hpp"
#include "data/formats/field_names.hpp"
#include "data/readers/python_literal.hpp"

namespace peftrun {
namespace {

constexpr size_t kMaxFieldsListed = 20;

constexpr std::array kStructuredFields{"messages",  "conversations",        "history",   "tools", "functions",
                                       "documents", "chat_template_kwargs", "input_ids", "labels"};
constexpr std::array kTextOrMessagesFields{"prompt",   "completion", "chosen",
                                           "rejected", "text",       "conversation"};

// Finds how an object spells one of its numbers: a double forgets that it was 1.50, or had twenty digits.
class NumberSpelling final : public Json::json_sax_t {
 public:
  explicit NumberSpelling(std::string_view field) : field_(field) {}
  const std::string& text() const { return text_; }

  bool number_float(double /*value*/, const std::string& text) override {
    if (is_wanted_ && depth_ == 1) text_ = text;
    return true;
  }
  bool key(std::string& name) override {
    is_wanted_ = name == field_;
    return true;
  }
  bool start_object(size_t /*size*/) override { return nest(1); }
  bool end_object() override { return nest(-1); }
  bool start_array(size_t /*size*/) override { return nest(1); }
  bool end_array() override { return nest(-1); }
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(int64_t /*value*/) override { return true; }
  bool number_unsigned(uint64_t /*value*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(Json::binary_t& /*value*/) override { return true; }
  bool parse_error(size_t /*at*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

 private:
  bool nest(int levels) {
    depth_ += levels;
    return true;
  }

  std::string_view field_;
  std::string text_;
  int depth_ = 0;
  bool is_wanted_ = false;
};

std::string describe_value(const Json& value) {
  if (value.is_array()) return "a list";
  if (value.is_object()) return "an object";
  return value.is_string() ? "text" : value.dump();
}

}  // namespace

bool has_role(const Json& message, std::string_view roles) {
  const auto role = message.find(message.contains("role") ? "role" : "from");
  return role != message.end() && role->is_string() &&
         is_word_of(roles, loose_name(role->get_ref<const std::string&>()));
}

bool is_conversation(const Json& value) {
  const auto is_message = [](const Json& item) {
    return (item.contains("role") && (item.contains("content") || item.contains("tool_calls"))) ||
           (item.contains("from") && item.contains("value"));
  };
  if (!value.is_array()) return is_message(value) && has_role(value, "user human assistant gpt");
  return std::ranges::all_of(value, is_message) && std::ranges::any_of(value, [&](const Json& message) {
           return has_role(message,
                           "system user human assistant gpt chatgpt model bot functioncall toolcall");
         });
}

Row::Row(const std::string& file, const RawRow& raw, const Columns& columns)
    : file_(&file), raw_(&raw), columns_(&columns) {
  if (!raw.json.starts_with('{'))
    fail("the line is not a JSON object; remove it, or write it as {\"field\": ...}");
  try {
    fields_ = parse_json(raw.json, file, raw.line);
  } catch (const InputError& error) {
    if (raw.item == 0) throw;
    throw InputError("{} (this is row {})", error.what(), raw.item);
  }
  for (const auto& [name, value] : fields()) {
    names_.emplace(loose_name(name), name);
    if (value.is_string()) parse_cell(name);
  }
}

void Row::parse_cell(const std::string& name) {
  const auto& cell = fields_[name].get_ref<const std::string&>();
  const size_t start = cell.find_first_not_of(" \t\r\n");
  if (start == std::string::npos || (cell[start] != '[' && cell[start] != '{')) return;
  const std::string loose = loose_name(name);
  const auto is_this = [&](const char* field) {
    const auto column = columns_->find(field);
    return loose_name(column == columns_->end() ? field : column->second) == loose;
  };
  const bool is_structured = std::ranges::any_of(kStructuredFields, is_this);
  const bool has_role = cell.find("role") != std::string::npos || cell.find("from") != std::string::npos;
  if (!is_structured && !(has_role && std::ranges::any_of(kTextOrMessagesFields, is_this))) return;
  const std::optional<std::string> json = literal_as_json(cell);
  if (!json) return;
  const std::string source = fmt::format("{}: field '{}'", place(), name);
  const Json value = parse_json(*json, source);
  if (is_structured || is_conversation(value)) replace(name, in_written_order(value, *json, source));
}

void Row::replace(const std::string& name, OrderedJson value) {
  fields_[name] = Json(value);
  replaced_[name] = std::move(value);
  read_.erase(name);
}

void Row::set(const std::string& field, OrderedJson value) {
  const std::string name = name_in_file(field);
  if (!fields_.contains(name)) names_.emplace(loose_name(name), name);
  replace(name, std::move(value));
}

void Row::erase(const std::string& name_in_file) {
  auto [entry, end] = names_.equal_range(loose_name(name_in_file));
  while (entry != end) entry = entry->second == name_in_file ? names_.erase(entry) : std::next(entry);
  fields_.erase(name_in_file);
}

bool Row::is_renamed(const std::string& name_in_file) const {
  return std::ranges::any_of(*columns_, [&](const auto& column) {
    return column.first != column.second && loose_name(column.second) == loose_name(name_in_file);
  });
}

OrderedJson Row::json(const std::string& field) const {
  if (const Json& value = get(field); !value.is_structured()) return value;
  if (const auto found = replaced_.find(name_in_file(field)); found != replaced_.end()) return found->second;
  if (ordered_fields_.is_null()) ordered_fields_ = in_written_order(fields_, raw_->json, place());
  return ordered_fields_.at(name_in_file(field));
}

std::string Row::text(const std::string& field) const {
  const Json& value = get(field);
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_integer()) return value.dump();
  if (value.is_number_float()) {
    NumberSpelling spelling(name_in_file(field));
    Json::sax_parse(raw_->json, &spelling);
    return spelling.text();
  }
  if (value.is_array() && !value.empty() && value.front().is_object()) {
    fail(fmt::format(
        "field {} holds chat messages, where text is needed; give it as text, or read it as a conversation "
        "with data.format: chat and data.columns: {{messages: {}}}",
        describe(field), name_in_file(field)));
  }
  fail(fmt::format("field {} is {}; give it as text, in quotes", describe(field), describe_value(value)));
}

std::vector<int32_t> Row::ids(const std::string& field, int64_t limit,
                              std::optional<int32_t> exception) const {
  const Json& list = get(field);
  if (!list.is_array())
    fail(fmt::format("field {} is {}; give a list of token ids", describe(field), describe_value(list)));
  std::vector<int32_t> ids;
  ids.reserve(list.size());
  for (const Json& item : list) {
    const double id = item.is_number() ? item.get<double>() : NAN;
    if (id != std::trunc(id)) {
      fail(fmt::format("field {} has {} at index {}; give a flat list of whole numbers", describe(field),
                       describe_value(item), ids.size()));
    }
    if ((id < 0 || id >= static_cast<double>(limit)) && id != exception) {
      fail(fmt::format(
          "field {} has {} at index {}, outside the model's vocabulary of 0 to {}; use this model's "
          "tokenizer{}",
          describe(field), item.dump(), ids.size(), limit - 1,
          exception ? fmt::format(", and {} to skip a token", *exception) : ""));
    }
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

std::vector<double> Row::numbers(const std::string& field) const {
  const Json* list = &get(field);
  Json cell;
  if (list->is_string()) {
    if (const std::optional<std::string> json = literal_as_json(list->get_ref<const std::string&>()))
      list = &(cell = parse_json(*json, place()));
  }
  const auto is_number = [](const Json& item) { return item.is_number() || item.is_boolean(); };
  if (!list->is_array() || !std::ranges::all_of(*list, is_number))
    fail(fmt::format("field {} is not a flat list of numbers; correct it", describe(field)));
  std::vector<double> values;
  values.reserve(list->size());
  for (const Json& item : *list)
    values.push_back(item.is_number() ? item.get<double>() : (item == true ? 1 : 0));
  return values;
}

std::string Row::describe(const std::string& field) const { return "'" + name_in_file(field) + "'"; }

std::string Row::describe_fields() const {
  std::vector<std::string> names;
  for (const auto& [name, value] : fields_.items())
    names.push_back("'" + name + (value.is_null() ? "' (null)" : "'"));
  if (names.size() > kMaxFieldsListed) {
    names.resize(kMaxFieldsListed);
    names.emplace_back("...");
  }
  return names.empty() ? "no fields" : join(names);
}

void Row::fail(std::string_view problem) const { throw InputError("{}: {}", place(), problem); }

const std::string& Row::name_in_file(const std::string& field) const {
  const auto column = columns_->find(field);
  const std::string& name = column == columns_->end() ? field : column->second;
  if (fields_.contains(name)) return name;
  const auto [first, end] = names_.equal_range(loose_name(name));
  if (first == end) return name;
  if (const auto second = std::next(first); second != end) {
    fail(fmt::format("field '{}' could be '{}' or '{}'; rename one, or name it exactly in data.columns", name,
                     first->second, second->second));
  }
  return first->second;
}

const Json* Row::find(const std::string& field) const {
  const auto found = fields_.find(name_in_file(field));
  return found == fields_.end() || found->is_null() ? nullptr : &*found;
}

const Json& Row::get(const std::string& field) const {
  if (const Json* value = find(field)) {
    read_.insert(name_in_file(field));
    return *value;
  }
  if (fields_.contains(name_in_file(field))) {
    fail(fmt::format("field {} is null; fill it in, or remove the row", describe(field)));
  }
  fail(fmt::format(
      "field {} is missing: the row has {}; add it, or name the right one with data.columns: {{{}: FIELD}}",
      describe(field), describe_fields(), field));
}

}  // namespace peftrun
