#include "config/objectives/orpo.hpp"

#include "config/objectives.hpp"
#include "config/sections/sections.hpp"

namespace peftrun::config::objectives {
namespace {

std::vector<Setting> orpo_settings() {
  return {{"orpo.beta", "0.1", field(&OrpoConfig::beta, non_negative()),
           "The weight of the odds-ratio term beside the SFT loss; the paper's lambda."}};
}

}  // namespace

ObjectiveInfo orpo() {
  return {.title = "ORPO",
          .description = "odds-ratio preference optimization on pairs",
          .needs = {.examples = ExampleKind::kPair, .no_dropout = true},
          .learning_rate = "1e-6",
          .settings = orpo_settings};
}

}  // namespace peftrun::config::objectives
