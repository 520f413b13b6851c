#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "text/tokenizer/definition.hpp"
#include "text/tokenizer/steps/aligned_text.hpp"

namespace peftrun::text {

// Non-empty parts of a text, in order. No token crosses from one into the next.
struct Words {
  AlignedText text;
  std::vector<Span> spans;
};

// Splits normalized text into words, and spells them as the vocabulary does.
class PreTokenizer {
 public:
  using Step = std::function<void(Words&)>;

  // `byte_level_prefix`, if given, overrides add_prefix_space in ByteLevel steps.
  PreTokenizer(const JsonFields& definition, std::optional<bool> byte_level_prefix);
  Words apply(const AlignedText& text, Span part) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace peftrun::text
