#pragma once

#include <functional>
#include <vector>

#include "text/tokenizer/definition.hpp"
#include "text/tokenizer/steps/aligned_text.hpp"

namespace peftrun::text {

// Rewrites the text between added tokens before it is split into words.
class Normalizer {
 public:
  using Step = std::function<AlignedText(AlignedText)>;

  explicit Normalizer(const JsonFields& definition);
  AlignedText apply(AlignedText text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace peftrun::text
