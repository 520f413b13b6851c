#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "config/fwd.hpp"
#include "config/origins.hpp"
#include "text/chat/chat_template.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {

// The chat template that the config asks for, if there is one. `files` are those of the tokenizer in
// `folder`, and are changed to carry it. `today` stands in for an unset tokenizer.template_date. Warns of
// settings that will not do what they seem to. Throws InputError.
std::optional<ChatTemplate> load_chat_template(const TokenizerConfig& settings, const Origins& origins,
                                               const Tokenizer& tokenizer, const fs::path& folder,
                                               const std::string& today, TokenizerFileSet& files);

// The token that closes an answer, if the template closes it with one of the tokenizer's added tokens.
std::optional<int32_t> turn_end_token(const ChatTemplate& chat, const Tokenizer& tokenizer);

// The added tokens that the template has a model write.
struct AnswerTokens {
  std::vector<int32_t> ends;  // Generation stops at these: turn_end_token(), and what ends a tool call.
  std::set<int32_t> inner;    // These divide an answer, as between its reasoning and its text.
};

AnswerTokens answer_tokens(const ChatTemplate& chat, const Tokenizer& tokenizer);

// False for no template.
bool has_system_turn(const ChatTemplate* chat);

}  // namespace peftrun
