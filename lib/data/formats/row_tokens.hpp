#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "data/formats/row_formats.hpp"

// From a row's text to its tokens and labels. Trained tokens are chosen by position, never by id, so an EOS
// that doubles as the pad token stays one.
namespace peftrun {

struct Conversation;

// The tokens that reach past byte `trained_start` are trained, and so is the closing EOS. A text that has its
// own BOS or EOS gets no second one.
EncodedExample tokenize_text(const Row& row, const EncodingRules& rules, const std::string& text,
                             size_t trained_start);

// The prompt is trained only under TrainOn::kAll and kMessages.
EncodedExample tokenize_completion(const Row& row, const EncodingRules& rules, const std::string& prompt,
                                   const std::string& completion);

// One render of the template, to which the tokenizer adds nothing. Answers before message `first_answer` are
// trained only under TrainOn::kAll and kMessages.
EncodedExample tokenize_chat(const Row& row, const EncodingRules& rules, const Conversation& conversation,
                             TrainOn train_on, size_t first_answer = 0);

// These two give the tokens that generation starts from: a text without any EOS that the tokenizer would end
// it with, and a conversation with the opening of the next answer.
std::vector<int32_t> tokenize_opening(const Row& row, const EncodingRules& rules, const std::string& text);
std::vector<int32_t> tokenize_question(const Row& row, const EncodingRules& rules,
                                       const Conversation& conversation);

}  // namespace peftrun
