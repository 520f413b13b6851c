#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/dataset.hpp"

// A mismatched sequence is one example's prompt with another's answer. KTO estimates its KL term on these.
// The examples are single sequences with a trained token, and `examples` is a step's list of them.
namespace peftrun {

// For each of `examples`, the one whose answer it takes: that before it, and for the first the last. The
// rejected sides of pairs count as coming last, as in TRL, so that neighbours do not have the same prompt.
std::vector<int64_t> answer_donors(const Dataset& dataset, std::span<const int64_t> examples);

struct PromptAndAnswer {
  int64_t prompt = 0;  // The tokens before the first trained one.
  int64_t answer = 0;  // From that to the last trained one.

  static PromptAndAnswer of(const Example& example);
  // Of both together. The answer is cut at `max_length`, but keeps a token.
  int64_t tokens_within(int64_t max_length) const;
};

// Example i has the prompt of examples[i], and the answer of donors[i].
Dataset mismatch(const Dataset& dataset, std::span<const int64_t> examples, std::span<const int64_t> donors,
                 int64_t max_length);

}  // namespace peftrun
