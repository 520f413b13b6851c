#include "objective/grpo/policy_step.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "objective/answered_prompts.hpp"
#include "objective/grpo/policy_loss.hpp"
#include "objective/sequence_sums.hpp"

namespace peftrun {

PolicyStep::PolicyStep(Engine& engine, const GrpoConfig& config, const SampleRequest& request,
                       Rollouts rollouts, const Tensor& old_log_probs)
    : engine_(engine),
      config_(config),
      rollouts_(std::move(rollouts)),
      group_size_(request.answers_per_group),
      advantages_(Advantages::of(rollouts_.scores.unflatten(0, {-1, group_size_}), config)),
      with_reference_(config.beta > 0 && engine.has_reference()),
      sums_(at::zeros({3}, at::TensorOptions(engine.device()).dtype(at::kDouble))) {
  const int64_t answers = std::ssize(rollouts_.answers);
  for (int64_t i = 0; i < answers; ++i) {
    const SampledAnswer& answer = rollouts_.answers[i];
    const std::span<const int32_t> prompt = request.groups[i / group_size_].prompt;
    counts_.tokens += std::ssize(prompt) + std::ssize(answer.ids);
    if (is_masked(answer)) continue;
    counts_.labels += std::ssize(answer.ids);
    if (advantages_.values.data_ptr<double>()[i] == 0 && !with_reference_ && !engine.adds_own_loss())
      continue;
    add_answered(dataset_, prompt, answer.ids);
    groups_.push_back(i / group_size_);
    answer_of_example_.push_back(i);
  }
  examples_ = every_example(dataset_);
  if (old_log_probs.defined()) {
    old_log_probs_ = old_log_probs.to(engine.device());
  } else if (engine.step() && config.iterations > 1) {
    new_log_probs_ = sums_.new_zeros({answers, config.max_tokens}, at::kFloat);
  }
}

Engine::Work PolicyStep::work() {
  return {{.dataset = dataset_,
           .examples = examples_,
           .with_reference = with_reference_,
           .temperature = config_.temperature,
           .groups = groups_},
          [this](const MicroBatchOutput& output) { return derivatives(output); }};
}

Tensor PolicyStep::derivatives(const MicroBatchOutput& output) {
  std::vector<double> advantages;
  std::vector<double> weights;
  std::vector<int64_t> places;  // In a tensor of [answers, max_tokens].
  for (const int64_t slot : output.batch.slots) {
    const int64_t answer = answer_of_example_[slot];
    const int64_t tokens = std::ssize(rollouts_.answers[answer].ids);
    for (int64_t i = 0; i < tokens; ++i) places.push_back(answer * config_.max_tokens + i);
    advantages.resize(places.size(), advantages_.values.data_ptr<double>()[answer]);
    weights.resize(places.size(),
                   token_weight(config_, tokens, std::ssize(rollouts_.answers), counts_.labels));
  }
  const at::Device device = engine_.device();
  if (new_log_probs_.defined())
    new_log_probs_.view(-1).index_copy_(0, upload(places, device), output.log_probs);
  const Tensor old = old_log_probs_.defined()
                         ? old_log_probs_.view(-1).index_select(0, upload(places, device))
                         : output.log_probs;
  const Tensor counts = upload(output.batch.label_counts, device);
  const PolicyTerms terms =
      policy_terms({counts, upload(advantages, device), output.log_probs.to(at::kDouble), old.to(at::kDouble),
                    with_reference_ ? output.reference_log_probs.to(at::kDouble) : Tensor()},
                   config_);
  const Tensor scale = upload(weights, device);
  const Tensor clipped =
      has_one_ratio() ? terms.is_clipped / spread_to_labels(counts, counts, old.numel()) : terms.is_clipped;
  sums_ += at::stack({terms.losses * scale, terms.kl, clipped}).sum(1);
  return (terms.derivatives * scale).to(output.log_probs.scalar_type());
}

Scores PolicyStep::finish() {
  engine_.all_reduce(sums_);
  const Tensor on_host = sums_.cpu();
  const double* sums = on_host.data_ptr<double>();
  Scores scores{.loss = sums[0], .metrics = advantages_.metrics, .counts = counts_};
  double lengths = 0;
  double longest = 0;
  double cut_off = 0;
  double entropy = 0;
  for (const SampledAnswer& answer : rollouts_.answers) {
    lengths += static_cast<double>(answer.ids.size());
    longest = std::max(longest, static_cast<double>(answer.ids.size()));
    cut_off += answer.stopped ? 0 : 1;
    entropy += is_masked(answer) ? 0 : answer.entropy;
    if (std::isnan(answer.entropy)) scores.loss = NAN;  // The model has overflowed.
  }
  const auto answers = static_cast<double>(rollouts_.answers.size());
  const auto tokens = static_cast<double>(std::max<int64_t>(1, counts_.labels));
  scores.metrics.insert(scores.metrics.end(), {{"answer_tokens", lengths / answers},
                                               {"longest_answer", longest},
                                               {"cut_off_share", cut_off / answers},
                                               {"entropy", entropy / tokens}});
  if (with_reference_) scores.metrics.emplace_back("kl", sums[1] / tokens);
  if (config_.iterations > 1)
    scores.metrics.emplace_back("clipped_share", sums[2] / (has_one_ratio() ? answers : tokens));
  return scores;
}

Tensor PolicyStep::log_probs() {
  engine_.all_reduce(new_log_probs_);
  return new_log_probs_;
}

std::vector<SampleAnswer> PolicyStep::telling_answers() const {
  const Tensor rewards = advantages_.rewards.view({-1, group_size_});
  const auto group = (rewards.amax(1) - rewards.amin(1)).argmax().item<int64_t>();
  const auto best = rewards[group].argmax().item<int64_t>();
  const auto worst = rewards[group].argmin().item<int64_t>();
  std::vector<SampleAnswer> shown{rollouts_.readable.at(group * group_size_ + best)};
  if (worst != best) shown.push_back(rollouts_.readable[group * group_size_ + worst]);
  return shown;
}

}  // namespace peftrun
