#include <ATen/TensorOperators.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <limits>

#include "config/objectives/kto.hpp"
#include "data/batching/mismatches.hpp"
#include "objective/objective.hpp"
#include "objective/sequence_sums.hpp"

namespace peftrun::objectives {
namespace {

// The log-probabilities of some examples' answers, float64 [examples]. Each rank records its own, and all
// get them all.
class KtoScores {
 public:
  // `known` are the reference model's, on the host. Unless all are finite, it has to run.
  KtoScores(const Engine& engine, const Tensor& known)
      : needs_reference_(engine.has_reference() && !known.isfinite().all().item<bool>()),
        policy_(at::zeros(known.sizes(), known.options().device(engine.device()))),
        reference_(needs_reference_ ? policy_.clone() : known.to(engine.device())) {}

  bool needs_reference() const { return needs_reference_; }

  // Returns the micro-batch's log-ratios.
  Tensor record(const MicroBatchOutput& output, const Tensor& slots, const Tensor& counts) const {
    if (needs_reference_)
      reference_.index_copy_(0, slots, sum_by_sequence(output.reference_log_probs, counts));
    const Tensor policy = sum_by_sequence(output.log_probs, counts);
    policy_.index_copy_(0, slots, policy);
    return policy - reference_.index_select(0, slots);
  }

  void run_forward(Engine& engine, const Dataset& dataset, std::span<const int64_t> examples) const {
    engine.run_forward({dataset, examples, needs_reference_}, [&](const MicroBatchOutput& output) {
      record(output, upload(output.batch.slots, engine.device()),
             upload(output.batch.label_counts, engine.device()));
      return Tensor();
    });
  }

  // The policy's and the reference model's, on the host.
  std::pair<Tensor, Tensor> gather(Engine& engine) const {
    engine.all_reduce(policy_);
    if (needs_reference_) engine.all_reduce(reference_);
    return {policy_.cpu(), reference_.cpu()};
  }

 private:
  bool needs_reference_;
  Tensor policy_;
  Tensor reference_;
};

// An example's loss is w s(-z), with z = ±beta (log-ratio - kl), positive for a good one. Without the KL term
// it is `apo_zero_unpaired`. All are float64 [examples].
struct KtoTerms {
  KtoTerms(const KtoConfig& config, const Tensor& log_ratios, const Tensor& is_bad, double kl) {
    const Tensor scale = (1 - 2 * is_bad) * config.beta;
    const Tensor z = scale * (log_ratios - kl);
    losses = ((1 - is_bad) * config.desirable_weight + is_bad * config.undesirable_weight) * (-z).sigmoid();
    derivatives = -scale * losses * z.sigmoid();
  }

  Tensor losses;
  Tensor derivatives;  // By the policy's log-probability. The KL term has no gradient.
};

// The reference model never changes, so it scores an example only once, and a mismatched sequence again only
// if the prompt has met another answer since.
class Kto final : public Objective {
 public:
  explicit Kto(const ObjectiveInputs& inputs)
      : config_(inputs.sections.get<KtoConfig>()),
        dataset_(inputs.dataset),
        max_length_(inputs.max_length),
        cached_(at::full({dataset_.size()}, std::numeric_limits<double>::quiet_NaN(), at::kDouble)),
        cached_mismatches_(cached_.clone()),
        cached_donors_(cached_.clone()) {}

  Task prepare(Engine& engine, std::span<const int64_t> examples) override {
    const double kl = has_kl() ? estimate_kl(engine, examples) : 0;
    std::vector<double> flags;
    flags.reserve(examples.size());
    for (const int64_t index : examples) flags.push_back(dataset_[index].is_bad() ? 1 : 0);
    const Tensor indices = upload(examples, at::kCPU);
    const KtoScores scores(engine, cached_.index_select(0, indices));
    const auto loss = [this, scores, kl,
                       is_bad = upload(flags, engine.device())](const MicroBatchOutput& output) {
      const Tensor slots = upload(output.batch.slots, is_bad.device());
      const Tensor counts = upload(output.batch.label_counts, is_bad.device());
      const KtoTerms terms(config_, scores.record(output, slots, counts), is_bad.index_select(0, slots), kl);
      return spread_to_labels(terms.derivatives.to(output.log_probs.scalar_type()), counts,
                              output.log_probs.numel());
    };
    const auto finish = [this, &engine, indices, scores, kl, is_bad = upload(flags, at::kCPU)] {
      const auto [policy, reference] = scores.gather(engine);
      cached_.index_copy_(0, indices, reference);
      return summarize(policy, policy - reference, is_bad, kl);
    };
    return {{{dataset_, examples, scores.needs_reference(), static_cast<double>(examples.size())}, loss},
            finish};
  }

  void precompute_reference(Engine& reference, std::span<const int64_t> examples) override {
    const Tensor indices = upload(examples, at::kCPU);
    const auto score = [&](const Dataset& dataset, std::span<const int64_t> wanted) {
      const KtoScores scores(reference, at::zeros(indices.sizes(), at::kDouble));
      scores.run_forward(reference, dataset, wanted);
      return scores.gather(reference).first;
    };
    cached_.index_copy_(0, indices, score(dataset_, examples));
    if (!has_kl()) return;
    const std::vector<int64_t> donors = answer_donors(dataset_, examples);
    const Dataset mismatched = mismatch(dataset_, examples, donors, max_length_);
    cache_mismatches(indices, donors, score(mismatched, every_example(mismatched)));
  }

  // Scored again among other examples, one might be rounded differently.
  NamedTensors state() const override {
    return {{"reference_scores", cached_},
            {"reference_mismatch_scores", cached_mismatches_},
            {"reference_mismatch_donors", cached_donors_}};
  }

 private:
  bool has_kl() const { return config_.loss == KtoLoss::kKto; }

  // The mean log-ratio of the whole batch's mismatched sequences, if that is positive.
  double estimate_kl(Engine& engine, std::span<const int64_t> examples) {
    const Tensor indices = upload(examples, at::kCPU);
    const std::vector<int64_t> donors = answer_donors(dataset_, examples);
    const Tensor is_stale = cached_donors_.index_select(0, indices) != upload(donors, at::kCPU);
    const KtoScores scores(engine, cached_mismatches_.index_select(0, indices).masked_fill(is_stale, NAN));
    const Dataset mismatched = mismatch(dataset_, examples, donors, max_length_);
    scores.run_forward(engine, mismatched, every_example(mismatched));
    const auto [policy, reference] = scores.gather(engine);
    cache_mismatches(indices, donors, reference);
    return (policy - reference).mean().clamp_min(0).item<double>();
  }

  void cache_mismatches(const Tensor& indices, const std::vector<int64_t>& donors, const Tensor& scores) {
    cached_mismatches_.index_copy_(0, indices, scores);
    cached_donors_.index_copy_(0, indices, upload(donors, at::kCPU).to(at::kDouble));
  }

  // A reward is beta times the log-ratio. The means over a class that the batch lacks are NaN.
  Scores summarize(const Tensor& policy, const Tensor& log_ratios, const Tensor& is_bad, double kl) const {
    const auto mean = [&](const Tensor& values, int bad) {
      return values.masked_select(is_bad == bad).mean().item<double>();
    };
    const double chosen = config_.beta * mean(log_ratios, 0);
    const double rejected = config_.beta * mean(log_ratios, 1);
    return {KtoTerms(config_, log_ratios, is_bad, kl).losses.mean().item<double>(),
            {{"reward_chosen", chosen},
             {"reward_rejected", rejected},
             {"reward_margin", chosen - rejected},
             {"logp_chosen", mean(policy, 0)},
             {"logp_rejected", mean(policy, 1)},
             {"kl", kl}}};
  }

  KtoConfig config_;
  const Dataset& dataset_;
  int64_t max_length_;
  // Float64 [examples] on the host, or NaN: the reference model's log-probability of each example's answer,
  // that of the answer which its prompt met last, and whose answer that was.
  Tensor cached_;
  Tensor cached_mismatches_;
  Tensor cached_donors_;
};

std::vector<Figure> kto_figures(const Scores& scores) {
  std::vector<Figure> figures{{"margin", scores["reward_margin"], 3},
                              {"chosen reward", scores["reward_chosen"], 4},
                              {"rejected reward", scores["reward_rejected"], 4}};
  std::erase_if(figures, [](const Figure& figure) { return std::isnan(figure.value); });
  figures.insert(figures.begin() + (figures.empty() ? 0 : 1), {"KL", scores["kl"], 3});
  return figures;
}

Metrics kto_tracked(const Scores& scores) {
  Metrics tracked{
      {"rewards/chosen", scores["reward_chosen"]},  {"rewards/rejected", scores["reward_rejected"]},
      {"rewards/margins", scores["reward_margin"]}, {"logps/chosen", scores["logp_chosen"]},
      {"logps/rejected", scores["logp_rejected"]},  {"kl", scores["kl"]}};
  std::erase_if(tracked, [](const auto& metric) { return std::isnan(metric.second); });
  return tracked;
}

}  // namespace

ObjectiveKind kto() {
  // Like DPO, it sums over an answer's tokens.
  return {.initial_loss_scale = 1024,
          .make = [](const ObjectiveInputs& inputs) -> std::unique_ptr<Objective> {
            return std::make_unique<Kto>(inputs);
          },
          .figures = kto_figures,
          .tracked = kto_tracked};
}

}  // namespace peftrun::objectives
