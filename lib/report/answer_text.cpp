#include "report/answer_text.hpp"

#include <fmt/format.h>

#include "core/strings.hpp"

namespace peftrun {
namespace {

std::string on_one_line(const std::string& text) {
  constexpr size_t kBytesOfEachEnd = 120;
  const auto character_at = [&](size_t place) {
    while ((static_cast<unsigned char>(text[place]) & 0xC0U) == 0x80U) --place;
    return place;
  };
  std::string line = text.size() <= 2 * kBytesOfEachEnd + 10
                         ? text
                         : text.substr(0, character_at(kBytesOfEachEnd)) + " [...] " +
                               text.substr(character_at(text.size() - kBytesOfEachEnd));
  for (size_t at = 0; (at = line.find('\n', at)) != std::string::npos;) line.replace(at, 1, "\\n");
  return escape_controls(line);
}

std::string describe_scores(const Metrics& scores) {
  std::vector<std::string> figures;
  for (const auto& [name, value] : scores) figures.push_back(fmt::format("{} {:.3f}", name, value));
  return join(figures, "  ");
}

}  // namespace

std::string describe_answers(const EvalMetrics& evaluation) {
  return describe_scores(evaluation.answer_scores) +
         (evaluation.cut_off == 0 ? ""
                                  : fmt::format("  ({} cut off at eval.max_tokens)", evaluation.cut_off));
}

std::string describe_sample(const std::vector<std::pair<std::string, const SampleAnswer*>>& by_label) {
  const SampleAnswer& first = *by_label.front().second;
  std::string text = "  Prompt:  " + on_one_line(first.prompt);
  if (!first.answer.empty()) text += "\n  Right:   " + on_one_line(first.answer);
  for (const auto& [label, sample] : by_label) {
    text += fmt::format("\n  {:<9}{}  ({})", label + ":", on_one_line(sample->completion),
                        describe_scores(sample->scores));
  }
  return text;
}

}  // namespace peftrun
