#pragma once

#include "text/tokenizer/steps/aligned_text.hpp"

namespace peftrun::text {

// NFD has neither flag, NFKC both.
struct NormalForm {
  bool compatibility = false;
  bool composed = false;
};

AlignedText to_normal_form(AlignedText text, NormalForm form);

// Maps each character alone, so a final sigma gets no form of its own.
AlignedText to_lower_case(const AlignedText& text);

}  // namespace peftrun::text
