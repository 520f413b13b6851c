#include "config/sections/eval.hpp"

#include "config/sections/sections.hpp"

namespace peftrun::config {

std::vector<Setting> eval_settings() {
  using S = EvalConfig;
  const auto in = [](auto member, const auto& type) { return field(&Config::eval, member, type); };
  return {
      {"eval.scorers", "[]", in(&S::scorers, scorers()),
       "With any, each evaluation also generates answers, and logs each scorer's mean as `eval_NAME`.",
       Effect::kKeepsResult},
      {"eval.max_tokens", "256", in(&S::max_tokens, integer(1)), "The most tokens of an answer.",
       Effect::kKeepsResult},
      {"eval.max_questions", "", in(&S::max_questions, or_unset(integer(1))),
       "Answers only so many held-out rows, evenly spaced. The loss still takes all.", Effect::kKeepsResult},
      {"eval.samples", "4", in(&S::samples, integer(0)), "How many answers are shown and logged.",
       Effect::kKeepsResult},
  };
}

}  // namespace peftrun::config
