#include "job/prompt_checks.hpp"

#include <algorithm>

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {

void check_prompt_lengths(const std::vector<Prompt>& prompts, const ModelSpec& spec, int64_t max_tokens) {
  const Prompt& longest =
      *std::ranges::max_element(prompts, {}, [](const Prompt& prompt) { return prompt.ids.size(); });
  const int64_t length = std::ssize(longest.ids);
  if (spec.ropes.empty() && length > spec.max_positions) {
    throw InputError("{}: the prompt has {} tokens, but this model has learned only {} positions; shorten it",
                     longest.place, length, spec.max_positions);
  }
  if (length + max_tokens - 1 <= spec.max_positions) return;
  log::warn("{}: its {} tokens and {} more would pass the model's {} positions, where {}", longest.place,
            length, max_tokens, spec.max_positions,
            spec.ropes.empty() ? "the text is cut off" : "the text may stop making sense");
}

void check_room_for_answers(std::initializer_list<const Dataset*> datasets, const ModelSpec& spec,
                            int64_t max_tokens) {
  int64_t longest = 0;
  for (const Dataset* dataset : datasets) {
    for (int64_t i = 0; i < dataset->size(); ++i) {
      const Example example = (*dataset)[i];
      const auto [begin, end] = last_labelled_run(example.labels);
      longest = std::max(longest, end == 0 ? example.tokens() : static_cast<int64_t>(begin));
    }
  }
  if (spec.ropes.empty() && longest >= spec.max_positions) {
    throw InputError(
        "the longest prompt has {} tokens, which leaves none of the model's {} positions for an answer; "
        "lower data.max_length",
        longest, spec.max_positions);
  }
  if (longest + max_tokens <= spec.max_positions) return;
  log::warn("the longest prompt's {} tokens and {} more would pass the model's {} positions, where {}",
            longest, max_tokens, spec.max_positions,
            spec.ropes.empty() ? "an answer is cut off" : "the text may stop making sense");
}

void require_prompts(const Dataset& dataset) {
  int64_t lacking = 0;
  for (int64_t i = 0; i < dataset.size(); ++i) {
    if (last_labelled_run(dataset[i].labels).first <= 1) ++lacking;  // The first token is never a label.
  }
  if (lacking == 0) return;
  throw InputError(
      "data.train: {} of its {} examples are trained on from their start, and so have no prompt for the "
      "model to "
      "answer; give prompts with completions, or conversations, or set distill.on_policy: 0",
      lacking, dataset.size());
}

AnswerTokens answer_tokens_for(const std::vector<Prompt>& prompts, const TextTools& text) {
  AnswerTokens answers;
  if (std::ranges::any_of(prompts, &Prompt::is_chat))
    answers = answer_tokens(*text.chat_template, *text.tokenizer);
  if (const std::optional<int32_t> eos = text.tokenizer->eos_id()) answers.ends.push_back(*eos);
  return answers;
}

}  // namespace peftrun
