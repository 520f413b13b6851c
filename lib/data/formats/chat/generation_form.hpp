#pragma once

namespace peftrun {

class Tokenizer;
struct RenderedChat;

// Puts the render's prefill and last_end into its text, so that the model is trained on what it meets while
// it generates. The prefill is not part of the answer. The end is, if it is one of the added tokens.
void make_generation_form(RenderedChat& rendered, const Tokenizer& tokenizer);

}  // namespace peftrun
