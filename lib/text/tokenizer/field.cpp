#include "text/tokenizer/field.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "text/unicode.hpp"

namespace peftrun::text {

Field Field::operator[](std::string_view key) const {
  const Json& members = object();
  const auto found = members.find(key);
  return {found == members.end() ? nullptr : &*found, file_,
          fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key)};
}

Field Field::item(size_t index) const {
  const Json& values = array();
  return {index < values.size() ? &values[index] : nullptr, file_, fmt::format("{}[{}]", path_, index)};
}

std::vector<Field> Field::items() const {
  std::vector<Field> fields;
  fields.reserve(array().size());
  for (size_t i = 0; i < array().size(); ++i) fields.push_back(item(i));
  return fields;
}

std::vector<std::string> Field::keys() const {
  std::vector<std::string> names;
  for (const auto& member : object().items()) names.push_back(member.key());
  return names;
}

bool Field::given() const { return present() && !value_->is_null(); }
bool Field::is_string() const { return present() && value_->is_string(); }
bool Field::is_array() const { return present() && value_->is_array(); }
bool Field::is_object() const { return present() && value_->is_object(); }

std::string Field::string() const {
  expect(is_string(), "a string");
  return value_->get<std::string>();
}

std::string Field::string_or(std::string_view fallback) const {
  return given() ? string() : std::string(fallback);
}

std::string Field::character() const {
  std::string text = string();
  expect(!text.empty() && character_at(text, 0).size == text.size(), "one character");
  return text;
}

bool Field::flag_or(bool fallback) const {
  if (!given()) return fallback;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

double Field::number() const {
  expect(present() && value_->is_number(), "a number");
  return value_->get<double>();
}

int32_t Field::index() const {
  expect(present() && value_->is_number_unsigned() && value_->get<uint64_t>() <= kMaxTokenId,
         fmt::format("a whole number from 0 to {}", kMaxTokenId));
  return value_->get<int32_t>();
}

const Json& Field::object() const {
  expect(is_object(), "an object");
  return *value_;
}

const Json& Field::array() const {
  expect(is_array(), "a list");
  return *value_;
}

std::string Field::place() const { return path_.empty() ? file_ : fmt::format("{}: {}", file_, path_); }

void Field::malformed(std::string_view problem) const {
  throw InputError("{}: {}; correct the file or download it again", place(), problem);
}

void Field::unsupported(std::string_view what, std::string_view supported) const {
  throw InputError("{}: {} is not supported; use a tokenizer with {}, or give rows of token ids", place(),
                   what, supported);
}

void Field::expect(bool satisfied, std::string_view kind) const {
  if (satisfied) return;
  if (!present()) malformed(fmt::format("it is missing, and must be {}", kind));
  const std::string found = value_->is_structured() ? fmt::format("an {}", value_->type_name())
                                                    : value_->dump(-1, ' ', true).substr(0, 60);
  malformed(fmt::format("it must be {}, but is {}", kind, found));
}

std::vector<Field> steps_of(const Field& component, std::string_view list_key) {
  if (!component.given()) return {};
  if (component["type"].string() != "Sequence") return {component};
  constexpr size_t kMaxSteps = 1000;
  const Field members = component[list_key];
  std::vector<Field> steps;
  for (size_t i = 0; i < members.array().size(); ++i) {
    for (Field& step : steps_of(members.item(i), list_key)) steps.push_back(std::move(step));
    if (steps.size() > kMaxSteps)
      members.malformed(fmt::format("it has more than the limit of {} steps", kMaxSteps));
  }
  return steps;
}

}  // namespace peftrun::text
