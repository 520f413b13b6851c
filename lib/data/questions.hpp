#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/prompts.hpp"

namespace peftrun {

class Source;

// A row for the model to answer, and what to judge its answer by.
struct Question {
  Prompt prompt;
  std::string text;    // For people: the plain prompt, or the last message before the answer.
  std::string answer;  // The right one; as JSON if the row has a list or a map there.
  bool has_answer = true;
  bool has_structured_answer = false;
  std::string row;  // A JSON object: its fields, with `prompt` and `answer` filled in if it lacks them.
};

// The rows of a data set of prompts, for its rewards.
struct PromptRows {
  std::vector<Question> questions;
  std::vector<int64_t> of_example;  // Indices into those. A row may be repeated.

  const Question& operator[](int64_t example) const { return questions[of_example[example]]; }
};

// `rows` are numbered over all the sources, as Corpus does it, and ascend. Of more than `most`, evenly spaced
// ones are taken. Throws InputError for a row that has no prompt.
std::vector<Question> read_questions(std::span<const Source> sources, std::vector<int64_t> rows,
                                     std::optional<int64_t> most);

}  // namespace peftrun
