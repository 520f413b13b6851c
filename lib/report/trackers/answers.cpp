#include "report/trackers/answers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/markup.hpp"

namespace peftrun {

void add_answer_rows(Json& table, int64_t step, std::span<const SampleAnswer> samples) {
  if (table.is_null())
    table = {{"columns", {"step", "prompt", "completion", "answer"}}, {"data", Json::array()}};
  auto& columns = table["columns"].get_ref<Json::array_t&>();
  for (const SampleAnswer& sample : samples) {
    Json row = Json::array({step, sample.prompt, sample.completion, sample.answer});
    for (const auto& [scorer, score] : sample.scores) {
      const Json column = "eval/" + scorer;
      const auto place = static_cast<size_t>(std::ranges::find(columns, column) - columns.begin());
      if (place == columns.size()) columns.push_back(column);
      row[place] = score;
    }
    table["data"].push_back(std::move(row));
  }
  for (Json& row : table["data"]) row.get_ref<Json::array_t&>().resize(columns.size());
}

std::string answers_markdown(std::span<const SampleAnswer> samples) {
  std::string text;
  for (const SampleAnswer& sample : samples) {
    text += fmt::format(
        "Prompt:\n\n{}\nCompletion:\n\n{}\nAnswer:\n\n{}\n", markdown_block("", sample.prompt + "\n"),
        markdown_block("", sample.completion + "\n"), markdown_block("", sample.answer + "\n"));
    for (const auto& [scorer, score] : sample.scores)
      text += fmt::format("- {}: {:g}\n", markdown_text(scorer), score);
    text += "\n---\n\n";
  }
  return text;
}

}  // namespace peftrun
