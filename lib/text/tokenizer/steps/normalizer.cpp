#include "text/tokenizer/steps/normalizer.hpp"

#include <utility>

#include "text/tokenizer/steps/growth.hpp"
#include "text/tokenizer/steps/normal_form.hpp"
#include "text/tokenizer/steps/pattern.hpp"

namespace peftrun::text {
namespace {

Normalizer::Step normal_form(NormalForm form) {
  return [form](AlignedText text) { return to_normal_form(std::move(text), form); };
}

Normalizer::Step prepend(std::string prefix) {
  return [prefix = std::move(prefix)](const AlignedText& text) {
    check_growth(text.size(), prefix.size() + text.size());
    AlignedText result;
    result.reserve(prefix.size() + text.size());
    result.append_prefix(prefix, text, 0);
    result.append(text, {0, text.size()});
    return result;
  };
}

Normalizer::Step replace(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](const AlignedText& text) {
    AlignedText result;
    result.reserve(text.size());
    size_t position = 0;
    for (const Span match : pattern(text.view())) {
      result.append(text, {position, match.begin});
      check_growth(text.size(), result.size() + content.size());
      result.append(content, text.origin(match));
      position = match.end;
    }
    result.append(text, {position, text.size()});
    return result;
  };
}

Normalizer::Step strip(bool left, bool right) {
  return [left, right](const AlignedText& text) {
    const size_t begin = left ? skip_white_space(text.view(), 0) : 0;
    const size_t end = right ? skip_white_space_backward(text.view(), text.size()) : text.size();
    AlignedText result;
    if (begin < end) result.append(text, {begin, end});
    return result;
  };
}

Normalizer::Step read_normalizer_step(const JsonFields& step) {
  const std::string type = step["type"].as_text();
  if (type == "NFC") return normal_form({.composed = true});
  if (type == "NFD") return normal_form({});
  if (type == "NFKC") return normal_form({.compatibility = true, .composed = true});
  if (type == "NFKD") return normal_form({.compatibility = true});
  if (type == "Lowercase") return to_lower_case;
  if (type == "Prepend") return prepend(step["prepend"].as_text());
  if (type == "Replace") return replace(read_pattern(step["pattern"]), step["content"].as_text());
  if (type == "Strip")
    return strip(step.flag("strip_left").value_or(true), step.flag("strip_right").value_or(true));
  throw unsupported(step, fmt::format("the normalizer '{}'", type),
                    "NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace or Strip");
}

}  // namespace

Normalizer::Normalizer(const JsonFields& definition) {
  for (const JsonFields& step : steps_of(definition, "normalizers"))
    steps_.push_back(read_normalizer_step(step));
}

AlignedText Normalizer::apply(AlignedText text) const {
  const size_t bytes = text.size();
  for (const Step& step : steps_) {
    if (text.size() == 0) break;
    text = step(std::move(text));
    check_growth(bytes, text.size());
  }
  return text;
}

}  // namespace peftrun::text
