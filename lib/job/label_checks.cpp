#include "job/label_checks.hpp"

#include "config/config.hpp"
#include "config/objectives.hpp"
#include "config/objectives/kto.hpp"
#include "config/sections/data.hpp"
#include "config/sections/train.hpp"
#include "core/console/log.hpp"
#include "core/error.hpp"
#include "data/batching/batch_plan.hpp"

namespace peftrun {

void check_room_for_mismatches(const Config& config) {
  if (!needs_of(config).mismatches || config.train->batch_tokens || config.train->batch_size > 1) return;
  throw InputError(
      "{}: KTO's KL term gives each prompt the answer of another example in its step; raise it to 2 or "
      "more, or set kto.loss: apo_zero_unpaired",
      describe_key(config.origins, "train.batch_size"));
}

void check_labelled_data(const Config& config, const Dataset& train, const Dataset& eval) {
  if (needs_of(config).mismatches && config.train->batch_tokens &&
      2 * BatchPlan(train, *config.train, config.data->shuffle).steps_per_epoch() > train.size() + 1) {
    throw InputError(
        "{}: it gives a step fewer than two examples, and KTO's KL term gives each prompt the answer of "
        "another; raise it",
        describe_key(config.origins, "train.batch_tokens"));
  }
  const std::string& metric = config.train->best_metric;
  const bool lacks_good = eval.bad_examples() == eval.size();
  const bool is_margin = metric == "eval_reward_margin";
  const bool is_undefined =
      lacks_good ? is_margin || metric.ends_with("_chosen") : is_margin && eval.bad_examples() == 0;
  if (eval.empty() || !is_undefined) return;
  throw InputError(
      "{}: no held-out example is labelled {}, so there is no {}; hold out more rows, or choose another "
      "metric",
      describe_key(config.origins, "train.best_metric"), lacks_good ? "good" : "bad", metric);
}

void check_label_balance(const Config& config, const Dataset& train) {
  // TRL's advice for the good examples' total weight over the bad ones', which it rounds to two decimals.
  constexpr double kLeastRatio = 1;
  constexpr double kMostRatio = 1.33;
  constexpr double kRounding = 0.005;
  const auto& kto = config.objectives.get<KtoConfig>();
  const int64_t bad = train.bad_examples();
  const int64_t good = train.size() - bad;
  const double good_total = kto.desirable_weight * static_cast<double>(good);
  const double bad_total = kto.undesirable_weight * static_cast<double>(bad);
  if (good == 0 || bad == 0) {
    const char* const only = bad == 0 ? "good" : "bad";
    if (good_total + bad_total == 0) {
      throw InputError(
          "{}: it is 0, and every training example is labelled {}, so nothing would be learned; raise it",
          describe_key(config.origins, bad == 0 ? "kto.desirable_weight" : "kto.undesirable_weight"), only);
    }
    return log::warn(
        "every training example is labelled {}, so KTO can only make their answers {} likely; "
        "check the labels{}",
        only, bad == 0 ? "more" : "less",
        bad == 0 ? ", or set train.objective: sft" : ", or add good examples");
  }
  if (good == bad || good_total == 0 || bad_total == 0) return;  // Then the weights are the user's choice.
  const double ratio = good_total / bad_total;
  if (ratio >= kLeastRatio - kRounding && ratio <= kMostRatio + kRounding) return;
  log::warn(
      "the training examples are {} good and {} bad, so the good ones weigh {:.3g} times as much in all, "
      "where KTO works best at 1 to 1.33; set either kto.desirable_weight to between {:.3g} and {:.3g}, or "
      "kto.undesirable_weight to between {:.3g} and {:.3g}",
      good, bad, ratio, kto.desirable_weight * kLeastRatio / ratio, kto.desirable_weight * kMostRatio / ratio,
      kto.undesirable_weight * ratio / kMostRatio, kto.undesirable_weight * ratio / kLeastRatio);
}

}  // namespace peftrun
