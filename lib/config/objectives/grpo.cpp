#include "config/objectives/grpo.hpp"

#include "config/errors.hpp"
#include "config/objectives.hpp"
#include "config/sections/sections.hpp"
#include "config/sections/train.hpp"
#include "core/error.hpp"

namespace peftrun::config::objectives {
namespace {

constexpr int64_t kMostGenerations = 4096;
constexpr int64_t kMostAnswerTokens = int64_t{1} << 20;

Type<std::vector<double>> by_sign() {
  Type<std::vector<double>> type = list_of("a list of two numbers above 0", positive());
  type.read = [read = type.read](const Value& value) {
    std::vector<double> numbers = read(value);
    if (numbers.size() != 2) value.reject();
    return numbers;
  };
  return type;
}

Type<GrpoLoss> grpo_loss() {
  using enum GrpoLoss;
  return choice<GrpoLoss>({{"dapo", kDapo},
                           {"grpo", kGrpo},
                           {"bnpo", kBnpo},
                           {"dr_grpo", kDrGrpo},
                           {"cispo", kCispo},
                           {"sapo", kSapo},
                           {"luspo", kLuspo},
                           {"vespo", kVespo}});
}

std::vector<Setting> grpo_settings() {
  using S = GrpoConfig;
  return {
      {"grpo.rewards", "[]", field(&S::rewards, scorers()),
       "The reward functions. An answer's reward is their weighted sum."},
      {"grpo.generations", "8", field(&S::generations, integer(2, kMostGenerations)),
       "The group size: answers that are sampled for each prompt."},
      {"grpo.eval_generations", "", field(&S::eval_generations, or_unset(integer(1, kMostGenerations))),
       "The same for a held-out prompt; unset, as `generations`."},
      {"grpo.max_tokens", "512", field(&S::max_tokens, integer(1, kMostAnswerTokens)),
       "The most tokens of an answer."},
      {"grpo.temperature", "1.0", field(&S::temperature, between(0.001, 1000)),
       "Of sampling, and of the log-probabilities in the loss."},
      {"grpo.top_k", "0", field(&S::top_k, integer(0)), "Samples among so many likeliest tokens; 0 for all."},
      {"grpo.top_p", "1.0", field(&S::top_p, positive(1)),
       "Samples among the likeliest tokens that hold this probability."},
      {"grpo.min_p", "0.0", field(&S::min_p, between(0, 1)),
       "Samples among the tokens with at least this share of the likeliest one's probability."},
      {"grpo.beta", "0.0", field(&S::beta, non_negative()),
       "The weight of the KL term. At 0 no reference model runs."},
      {"grpo.kl_correction", "true", field(&S::kl_correction, boolean()),
       "Weighs the KL term by the importance ratio, which makes its gradient unbiased."},
      {"grpo.loss", "dapo", field(&S::loss, grpo_loss()), "TRL's `loss_type`."},
      {"grpo.scale_rewards", "group",
       field(&S::scale_rewards, choice<RewardScaling>({{"group", RewardScaling::kGroup},
                                                       {"batch", RewardScaling::kBatch},
                                                       {"none", RewardScaling::kNone}})),
       "Whose standard deviation an advantage is divided by."},
      {"grpo.normalize_each_reward", "false", field(&S::normalize_each_reward, boolean()),
       "Normalizes each reward within its group before the sum, and the sum over the batch (GDPO)."},
      {"grpo.mask_cut_off", "false", field(&S::mask_cut_off, boolean()),
       "Leaves the answers that reach `max_tokens` out of the loss."},
      {"grpo.iterations", "1", field(&S::iterations, integer(1, 1024)),
       "Optimizer steps on each batch of answers. Clipping acts from the second on."},
      {"grpo.importance_sampling", "token",
       field(&S::importance_sampling,
             choice<RatioLevel>({{"token", RatioLevel::kEachToken}, {"sequence", RatioLevel::kSequence}})),
       "`sequence` gives an answer one ratio (GSPO)."},
      {"grpo.epsilon", "0.2", field(&S::epsilon, non_negative()), "The ratio is clipped at 1 less this,"},
      {"grpo.epsilon_high", "", field(&S::epsilon_high, or_unset(non_negative())),
       "and at 1 plus this; unset, as `epsilon`. For `cispo` it is the highest ratio, by default 5."},
      {"grpo.delta", "", field(&S::delta, or_unset(positive())),
       "The highest ratio where the advantage is negative."},
      {"grpo.sapo_temperatures", "[1.0, 1.05]", field(&S::sapo_temperatures, by_sign()),
       "For `sapo`: where the advantage is positive, and negative."},
      {"grpo.vespo_k", "[2.0, 3.0]", field(&S::vespo_k, by_sign()),
       "For `vespo`, likewise: the power of the ratio,"},
      {"grpo.vespo_lambda", "[3.0, 2.0]", field(&S::vespo_lambda, by_sign()), "and its rate of decay."},
      {"grpo.show_every", "10", field(&S::show_every, integer(0)),
       "So many steps apart, a group's best and worst answer are shown and logged; 0 for never.",
       Effect::kKeepsResult},
  };
}

void adjust_grpo_needs(const ObjectiveSections& sections, Needs& needs) {
  const auto& grpo = sections.get<GrpoConfig>();
  needs.reference = grpo.beta > 0;
  needs.answers = grpo.generations;
  needs.eval_answers = grpo.eval_generations.value_or(grpo.generations);
  needs.answer_tokens = grpo.max_tokens;
  needs.rewards = grpo.rewards;
  needs.steps_per_batch = grpo.iterations;
}

void check_grpo(const Config& config, Errors& errors) {
  const auto& grpo = config.objectives.get<GrpoConfig>();
  const auto refuse = [&](const char* key, bool is_wrong, std::string_view why) {
    errors.check({key}, [&] {
      if (is_wrong) throw InputError("{}: {}", describe_key(config.origins, key), why);
    });
  };
  const auto is_idle = [](const ScorerConfig& reward) { return reward.weight == 0; };
  refuse("grpo.rewards", std::ranges::all_of(grpo.rewards, is_idle),
         "GRPO needs a reward with a weight to learn from; give scorers, such as [number] or [{command: "
         "[python, reward.py]}]");
  refuse("grpo.top_k", grpo.top_k == 1,
         "all of a group's answers would be the same, so nothing would be learned; raise it");
  refuse("grpo.min_p", grpo.min_p == 1,
         "all of a group's answers would be the same, so nothing would be learned; lower it");
  refuse("grpo.scale_rewards", grpo.normalize_each_reward && grpo.scale_rewards != RewardScaling::kGroup,
         "grpo.normalize_each_reward does the scaling itself; remove one of them");
  refuse("grpo.delta",
         grpo.delta &&
             (grpo.loss == GrpoLoss::kCispo || grpo.loss == GrpoLoss::kSapo || grpo.loss == GrpoLoss::kVespo),
         "this grpo.loss has no two-sided clipping; remove the setting");
  refuse(
      "train.neftune_alpha", config.train->neftune_alpha > 0,
      "under GRPO its noise would set the trained model apart from the one that sampled; remove the setting");
}

}  // namespace

ObjectiveInfo grpo() {
  return {.title = "GRPO",
          .description = "group relative policy optimization on the model's own answers",
          .needs = {.examples = ExampleKind::kPrompt, .no_dropout = true},
          .adjust_needs = adjust_grpo_needs,
          .learning_rate = "1e-6",
          .best_metrics = {kRewardName},
          .other_metrics = {"reward_std", "equal_share", "answer_tokens", "longest_answer", "cut_off_share",
                            "entropy", "kl", "clipped_share"},
          .progress_metric = "eval_reward",
          .settings = grpo_settings,
          .check = check_grpo};
}

}  // namespace peftrun::config::objectives
