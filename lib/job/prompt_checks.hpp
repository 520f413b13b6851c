#pragma once

#include <vector>

#include "data/chat_setup.hpp"
#include "data/load.hpp"
#include "model/model_spec.hpp"

// For whatever generates: `peftrun generate`, and evaluations with scorers.
namespace peftrun {

// Throws InputError for a prompt that the model has no positions for, and warns if an answer may pass them.
void check_prompt_lengths(const std::vector<Prompt>& prompts, const ModelSpec& spec, int64_t max_tokens);
// The same for answers that are trained on.
void check_room_for_answers(std::initializer_list<const Dataset*> datasets, const ModelSpec& spec,
                            int64_t max_tokens);

// Throws InputError unless every example has a prompt before its last run of labels, for the model to answer.
void require_prompts(const Dataset& dataset);

// The chat template's, if a prompt went through it, and the tokenizer's EOS.
AnswerTokens answer_tokens_for(const std::vector<Prompt>& prompts, const TextTools& text);

}  // namespace peftrun
