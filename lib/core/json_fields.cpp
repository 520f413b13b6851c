#include "core/json_fields.hpp"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

namespace peftrun {
namespace {

template <typename Value>
std::optional<Value> value_of(const Json* field) {
  return field == nullptr ? std::nullopt : std::optional(field->get<Value>());
}

}  // namespace

JsonFields::JsonFields(std::shared_ptr<const Json> object, std::string prefix)
    : object_(std::move(object)), prefix_(std::move(prefix)) {}

JsonFields JsonFields::read(const std::filesystem::path& path) {
  return {std::make_shared<const Json>(read_json_object(path)), path.string() + ": "};
}

JsonFields JsonFields::parse(std::string_view text, const std::string& source) {
  auto object = std::make_shared<const Json>(parse_json(text, source));
  if (!object->is_object()) throw InputError("{}: it is not a JSON object; fetch the file again", source);
  return {std::move(object), source + ": "};
}

bool JsonFields::has_key(const std::string& key) const { return object_->contains(key); }

const Json* JsonFields::find(const std::string& key) const {
  const auto field = object_->find(key);
  return field == object_->end() || field->is_null() ? nullptr : &*field;
}

const Json* JsonFields::find(const std::string& key, bool (*is_right)(const Json&),
                             const char* expected) const {
  const Json* field = find(key);
  if (field != nullptr && !is_right(*field))
    throw error(key, fmt::format("is {}; make it {}", show(key), expected));
  return field;
}

bool JsonFields::has(const std::string& key) const { return find(key) != nullptr; }

std::vector<std::string> JsonFields::keys() const {
  std::vector<std::string> keys;
  for (const auto& field : object_->items()) keys.push_back(field.key());
  return keys;
}

bool JsonFields::is_active(const std::string& key) const {
  const Json* field = find(key);
  return field != nullptr && !field->empty() && *field != Json(field->type());
}

bool JsonFields::is_text(const std::string& key) const { return has(key) && find(key)->is_string(); }

std::string JsonFields::show(const std::string& key) const {
  constexpr size_t kLongest = 80;
  const std::string text = has(key) ? find(key)->dump(-1, ' ', /*ensure_ascii=*/true) : "null";
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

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

}  // namespace peftrun
