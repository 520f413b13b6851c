#include "text/tokenizer/definition.hpp"

#include <nlohmann/json.hpp>
#include <utility>

#include "text/unicode.hpp"

namespace peftrun::text {

int32_t token_id(const JsonFields& value) { return static_cast<int32_t>(value.as_whole(kMaxTokenId)); }

std::string one_character(const JsonFields& value) {
  std::string text = value.as_text();
  value.expect(!text.empty() && character_at(text, 0).size == text.size(), "one character");
  return text;
}

InputError malformed(const JsonFields& value, std::string_view problem) {
  return InputError("{}: {}; correct the file or download it again", value.place(), problem);
}

InputError unsupported(const JsonFields& value, std::string_view what, std::string_view supported) {
  return InputError("{}: {} is not supported; use a tokenizer with {}, or give rows of token ids",
                    value.place(), what, supported);
}

std::vector<JsonFields> steps_of(const JsonFields& component, std::string_view list_key) {
  if (!component.given()) return {};
  if (component["type"].as_text() != "Sequence") return {component};
  constexpr size_t kMaxSteps = 1000;
  const JsonFields members = component[list_key];
  std::vector<JsonFields> steps;
  for (size_t i = 0; i < members.as_list().size(); ++i) {
    for (JsonFields& step : steps_of(members.item(i), list_key)) steps.push_back(std::move(step));
    if (steps.size() > kMaxSteps)
      throw malformed(members, fmt::format("it has more than the limit of {} steps", kMaxSteps));
  }
  return steps;
}

}  // namespace peftrun::text
