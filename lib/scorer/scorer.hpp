#pragma once

#include <memory>
#include <span>
#include <string>

#include "config/values/scorers.hpp"
#include "data/questions.hpp"

namespace peftrun {

// What the model wrote. The ids include any stop token.
struct Completion {
  const std::string& text;
  std::span<const int32_t> ids;
};

// Turns a generated answer into a finite number. More is better.
class Scorer {
 public:
  // Throws InputError for a bad pattern, or a program that cannot be started.
  static std::unique_ptr<Scorer> make(const ScorerConfig& config);
  virtual ~Scorer() = default;

  // Throws InputError if no answer to the question could score.
  virtual void check(const Question& /*question*/) const {}
  // Throws RunError.
  virtual double score(const Question& question, const Completion& completion) = 0;
};

}  // namespace peftrun
