#include "data/request.hpp"

#include "config/config.hpp"
#include "config/objectives.hpp"
#include "config/sections/data.hpp"
#include "config/sections/eval.hpp"
#include "config/sections/tokenizer.hpp"
#include "config/sections/train.hpp"

namespace peftrun {

DataRequest DataRequest::of(const Config& config) {
  const Needs needs = needs_of(config);
  return {*config.data,
          config.origins,
          needs.examples,
          config.train->seed,
          config.tokenizer->chat_template.value_or("none") != "none",
          !config.eval->scorers.empty(),
          config.eval->max_questions,
          !needs.rewards.empty()};
}

}  // namespace peftrun
