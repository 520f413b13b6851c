#pragma once

#include "data/dataset.hpp"
#include "text/chat/chat_template.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {

// Whether rows that came as text or tokens were put into the template beforehand: the first examples hold
// what it writes between a question and an answer.
bool is_rendered(const Dataset& dataset, const ChatTemplate& chat, const Tokenizer& tokenizer);

}  // namespace peftrun
