#include "core/json_fields.hpp"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

namespace peftrun {
namespace {

template <typename Value>
std::optional<Value> value_of(const Json* field) {
  return field == nullptr ? std::nullopt : std::optional(field->get<Value>());
}

// Its address tells an absent value from a null one.
const Json& absent_value() {
  static const Json kAbsent;
  return kAbsent;
}

std::string shown(const Json& value) {
  constexpr size_t kLongest = 80;
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

}  // namespace

JsonFields JsonFields::of(Json value, const std::string& source) {
  return {std::make_shared<const Json>(std::move(value)), source + ": "};
}

JsonFields::JsonFields(std::shared_ptr<const Json> object, std::string prefix)
    : object_(std::move(object)), prefix_(std::move(prefix)) {}

JsonFields JsonFields::read(const std::filesystem::path& path) {
  return of(read_json_object(path), path.string());
}

JsonFields JsonFields::parse(std::string_view text, const std::string& source) {
  auto object = std::make_shared<const Json>(parse_json(text, source));
  if (!object->is_object()) throw InputError("{}: it is not a JSON object; fetch the file again", source);
  return {std::move(object), source + ": "};
}

bool JsonFields::has_key(const std::string& key) const { return object_->contains(key); }

const Json* JsonFields::find(const std::string& key) const {
  const auto field = as_object().find(key);
  return field == object_->end() || field->is_null() ? nullptr : &*field;
}

const Json* JsonFields::find(const std::string& key, bool (*is_right)(const Json&),
                             const char* expected) const {
  const Json* field = find(key);
  if (field != nullptr && !is_right(*field)) (*this)[key].expect(false, expected);
  return field;
}

bool JsonFields::has(const std::string& key) const { return find(key) != nullptr; }

std::vector<std::string> JsonFields::keys() const {
  std::vector<std::string> keys;
  for (const auto& field : as_object().items()) keys.push_back(field.key());
  return keys;
}

bool JsonFields::is_active(const std::string& key) const {
  const Json* field = find(key);
  return field != nullptr && !field->empty() && *field != Json(field->type());
}

bool JsonFields::is_text(const std::string& key) const { return has(key) && find(key)->is_string(); }

std::string JsonFields::show(const std::string& key) const { return shown((*this)[key].json()); }

std::optional<bool> JsonFields::flag(const std::string& key) const {
  return value_of<bool>(find(key, [](const Json& field) { return field.is_boolean(); }, "true or false"));
}

std::optional<int64_t> JsonFields::count(const std::string& key) const {
  const auto is_count = [](const Json& field) {
    return field.is_number() && field >= 1 && field <= std::numeric_limits<int32_t>::max() &&
           field == field.get<int64_t>();
  };
  return value_of<int64_t>(find(key, is_count, "a whole number from 1 to 2147483647"));
}

std::optional<int64_t> JsonFields::size(const std::string& key) const {
  return has(key) ? std::optional((*this)[key].as_whole(std::numeric_limits<int64_t>::max())) : std::nullopt;
}

std::optional<double> JsonFields::number(const std::string& key) const {
  return value_of<double>(find(key, [](const Json& field) { return field.is_number(); }, "a number"));
}

std::optional<double> JsonFields::positive(const std::string& key) const {
  const auto is_positive = [](const Json& field) { return field.is_number() && field > 0; };
  return value_of<double>(find(key, is_positive, "a number above 0"));
}

std::optional<std::string> JsonFields::text(const std::string& key) const {
  return value_of<std::string>(find(key, [](const Json& field) { return field.is_string(); }, "a string"));
}

std::optional<std::vector<std::string>> JsonFields::texts(const std::string& key) const {
  const auto is_texts = [](const Json& field) {
    return field.is_array() && std::ranges::all_of(field, &Json::is_string);
  };
  return value_of<std::vector<std::string>>(find(key, is_texts, "a list of strings"));
}

std::optional<std::vector<double>> JsonFields::numbers(const std::string& key) const {
  const auto is_numbers = [](const Json& field) {
    return field.is_array() && std::ranges::all_of(field, &Json::is_number);
  };
  return value_of<std::vector<double>>(find(key, is_numbers, "a list of numbers"));
}

std::optional<JsonFields> JsonFields::object(const std::string& key) const {
  const Json* inner = find(key, [](const Json& field) { return field.is_object(); }, "an object");
  if (inner == nullptr) return std::nullopt;
  return JsonFields({object_, inner}, prefix_ + key + ".");
}

InputError JsonFields::error(const std::string& key, const std::string& complaint) const {
  return InputError("{}{} {}", prefix_, key, complaint);
}

JsonFields JsonFields::operator[](std::string_view key) const {
  const auto field = as_object().find(key);
  return {{object_, field == object_->end() ? &absent_value() : &*field}, fmt::format("{}{}.", prefix_, key)};
}

JsonFields JsonFields::item(size_t index) const {
  const Json& list = as_list();
  return {{object_, index < list.size() ? &list[index] : &absent_value()},
          fmt::format("{}[{}].", place(), index)};
}

std::vector<JsonFields> JsonFields::items() const {
  std::vector<JsonFields> all;
  all.reserve(as_list().size());
  for (size_t i = 0; i < object_->size(); ++i) all.push_back(item(i));
  return all;
}

bool JsonFields::present() const { return object_.get() != &absent_value(); }

bool JsonFields::given() const { return !object_->is_null(); }

std::string JsonFields::place() const { return prefix_.substr(0, prefix_.find_last_of(".:")); }

std::string JsonFields::as_text() const {
  expect(object_->is_string(), "a string");
  return object_->get<std::string>();
}

int64_t JsonFields::as_whole(int64_t most) const {
  if (!object_->is_number_unsigned() || std::cmp_greater(object_->get<uint64_t>(), most))
    expect(false, fmt::format("a whole number from 0 to {}", most));
  return object_->get<int64_t>();
}

const Json& JsonFields::as_object() const {
  expect(object_->is_object(), "an object");
  return *object_;
}

const Json& JsonFields::as_list() const {
  expect(object_->is_array(), "a list");
  return *object_;
}

void JsonFields::expect(bool is_right, std::string_view expected) const {
  if (is_right) return;
  if (!present()) throw InputError("{} is missing; add it as {}, or fetch the file again", place(), expected);
  throw InputError("{} is {}; make it {}", place(), shown(*object_), expected);
}

}  // namespace peftrun
