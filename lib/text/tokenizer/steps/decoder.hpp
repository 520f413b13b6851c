#pragma once

#include <functional>
#include <string>
#include <vector>

#include "text/tokenizer/definition.hpp"

namespace peftrun::text {

// Turns tokens, as the vocabulary spells them, back into text.
class Decoder {
 public:
  using Tokens = std::vector<std::string>;  // Each is valid UTF-8, before and after every step.
  using Step = std::function<void(Tokens&)>;

  explicit Decoder(const JsonFields& definition);
  std::string apply(Tokens tokens) const;

 private:
  std::vector<Step> steps_;
  std::string separator_;
};

}  // namespace peftrun::text
