#include "data/row.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/ordered_json.hpp"
#include "core/strings.hpp"
#include "data/field_names.hpp"

namespace peftrun {
namespace {

constexpr size_t kMaxFieldsListed = 20;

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
}

OrderedJson Row::json(const std::string& field) const {
  if (const Json& value = get(field); !value.is_structured()) return value;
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
        "field {} holds chat messages, where text is needed; give it as text, or set data.format: chat",
        describe(field)));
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

bool Row::holds_zero(const std::string& field) const {
  const Json* list = find(field);
  return list != nullptr && list->is_array() &&
         std::ranges::any_of(*list, [](const Json& item) { return item == 0; });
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
  const std::string loose = loose_name(name);
  const std::string* match = nullptr;
  for (const auto& [key, value] : fields_.get_ref<const Json::object_t&>()) {
    if (loose_name(key) != loose) continue;
    if (match != nullptr)
      fail(fmt::format("field '{}' could be '{}' or '{}'; rename one, or name it exactly in data.columns",
                       name, *match, key));
    match = &key;
  }
  return match != nullptr ? *match : name;
}

const Json* Row::find(const std::string& field) const {
  const auto found = fields_.find(name_in_file(field));
  return found == fields_.end() || found->is_null() ? nullptr : &*found;
}

const Json& Row::get(const std::string& field) const {
  if (const Json* value = find(field)) return *value;
  if (fields_.contains(name_in_file(field))) {
    fail(fmt::format("field {} is null; fill it in, or remove the row", describe(field)));
  }
  fail(fmt::format(
      "field {} is missing: the row has {}; add it, or name the right one with data.columns: {{{}: FIELD}}",
      describe(field), describe_fields(), field));
}

}  // namespace peftrun
