#include <algorithm>
#include <cmath>
#include <map>

#include "core/console/log.hpp"
#include "core/units.hpp"
#include "objective/answered_prompts.hpp"
#include "objective/grpo/policy_step.hpp"

namespace peftrun::objectives {
namespace {

constexpr int64_t kIdleStepsBeforeWarning = 5;

class Grpo final : public Objective {
 public:
  explicit Grpo(const ObjectiveInputs& inputs)
      : config_(inputs.sections.get<GrpoConfig>()),
        prompts_(inputs.dataset),
        seed_(inputs.seed),
        stop_tokens_(inputs.stop_tokens),
        rewards_(inputs.rewards) {
    if (config_.iterations > 1) {
      store_.emplace(std::min(inputs.batch_size, prompts_.size()) * config_.generations, config_.max_tokens,
                     std::ssize(config_.rewards));
    }
  }

  Task prepare(Engine& engine, std::span<const int64_t> examples) override {
    const std::optional<int64_t> step = engine.step();
    const SampleRequest request = request_for(examples, step);
    const int64_t answers = std::ssize(examples) * request.answers_per_group;
    const bool is_reused = step && *step % config_.iterations > 0 && !store_->empty();
    const auto policy_step = std::make_shared<PolicyStep>(
        engine, config_, request, is_reused ? store_->rollouts(answers) : roll_out(engine, request, examples),
        is_reused ? store_->log_probs(answers) : Tensor());
    const auto finish = [this, policy_step, step, is_reused] {
      Scores scores = policy_step->finish();
      if (is_reused) return scores;
      if (step && store_) store_->put(policy_step->rollouts(), policy_step->log_probs());
      if (shows_answers(step)) scores.samples = policy_step->telling_answers();
      if (step) watch_for_idling(scores);
      return scores;
    };
    return {policy_step->work(), finish};
  }

  NamedTensors state() const override { return store_ ? store_->state() : NamedTensors(); }

 private:
  SampleRequest request_for(std::span<const int64_t> examples, std::optional<int64_t> step) const {
    SampleRequest request{.answers_per_group = step ? config_.generations
                                                    : config_.eval_generations.value_or(config_.generations),
                          .max_tokens = config_.max_tokens,
                          .rule = {config_.temperature, config_.top_k, config_.top_p, config_.min_p},
                          .stop_tokens = stop_tokens_};
    const std::optional<int64_t> batch = step ? std::optional(*step / config_.iterations) : std::nullopt;
    for (int64_t slot = 0; slot < std::ssize(examples); ++slot)
      request.groups.push_back({prompts_[examples[slot]].input_ids, sampling_key(seed_, batch, slot)});
    return request;
  }

  Rollouts roll_out(Engine& engine, const SampleRequest& request, std::span<const int64_t> examples) const {
    Rollouts rollouts{.answers = engine.sample(request)};
    rollouts.readable = rewards_(examples, rollouts.answers);
    std::vector<double> scores;
    for (const SampleAnswer& answer : rollouts.readable) {
      for (const auto& [name, score] : answer.scores) scores.push_back(score);
    }
    rollouts.scores = upload(scores, at::kCPU).view({std::ssize(rollouts.answers), -1});
    return rollouts;
  }

  // Only a batch's first step has their texts.
  bool shows_answers(std::optional<int64_t> step) const {
    if (config_.show_every == 0) return false;
    return !step || *step / config_.iterations % ceil_div(config_.show_every, config_.iterations) == 0;
  }

  void watch_for_idling(const Scores& scores) {
    const bool is_masked = scores.counts->labels == 0;
    idle_batches_ = is_masked || scores["equal_share"] == 1 ? idle_batches_ + 1 : 0;
    if (idle_batches_ != kIdleStepsBeforeWarning) return;
    log::warn("the rewards have taught nothing for {} batches: {}", idle_batches_,
              is_masked
                  ? "every answer was cut off and masked; raise grpo.max_tokens"
                  : "in each group all answers scored the same; look at the answers, and unless they are all "
                    "right, add a reward for partial success, or start from SFT");
  }

  GrpoConfig config_;
  const Dataset& prompts_;
  uint64_t seed_;
  std::set<int32_t> stop_tokens_;
  RewardFunction rewards_;
  std::optional<RolloutStore> store_;
  int64_t idle_batches_ = 0;
};

std::vector<Figure> grpo_figures(const Scores& scores) {
  return {{"reward", scores[kRewardName], 3},
          {"answer tokens", scores["answer_tokens"], 1},
          {"cut off", scores["cut_off_share"], 3},
          {"entropy", scores["entropy"], 3}};
}

Metrics grpo_tracked(const Scores& scores) {
  static const std::map<std::string, std::string> tags{{"equal_share", "frac_reward_zero_std"},
                                                       {"answer_tokens", "completions/mean_length"},
                                                       {"longest_answer", "completions/max_length"},
                                                       {"cut_off_share", "completions/clipped_ratio"},
                                                       {"clipped_share", "clip_ratio/region_mean"}};
  Metrics tracked = scores.metrics;
  for (auto& [name, value] : tracked) {
    if (const size_t slash = name.find('/'); slash != std::string::npos) {
      name = fmt::format("rewards{}/{}", name.substr(slash), name.starts_with("reward/") ? "mean" : "std");
    } else if (tags.contains(name)) {
      name = tags.at(name);
    }
  }
  return tracked;
}

}  // namespace

ObjectiveKind grpo() {
  return {.initial_loss_scale = 4096,
          .make = [](const ObjectiveInputs& inputs) -> std::unique_ptr<Objective> {
            return std::make_unique<Grpo>(inputs);
          },
          .figures = grpo_figures,
          .tracked = grpo_tracked};
}

}  // namespace peftrun::objectives
