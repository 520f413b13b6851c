#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <limits>

#include "objective/objective.hpp"
#include "objective/pairs/dpo_losses.hpp"

namespace peftrun::objectives {
namespace {

// The reference model never changes, so it scores a pair only once.
class Dpo final : public Objective {
 public:
  Dpo(DpoConfig config, const Dataset& pairs)
      : config_(std::move(config)),
        pairs_(pairs),
        cached_(at::full({pairs.size(), 2}, std::numeric_limits<double>::quiet_NaN(), at::kDouble)) {}

  Task prepare(Engine& engine, std::span<const int64_t> examples) override {
    const bool sorts = config_.has(DpoLoss::kAot) || config_.has(DpoLoss::kAotUnpaired);
    const Tensor partners = sorts ? find_partners(engine, examples) : Tensor();
    const bool with_reference = needs_reference(engine, examples);
    const Tensor reference =
        with_reference ? new_table(engine, examples) : known(examples).to(engine.device());
    const PairStep step(engine, pairs_, examples);
    const auto loss = [this, with_reference, reference, partners, step](const MicroBatchOutput& output) {
      if (with_reference) store(output.batch, output.reference_log_probs, reference);
      const Tensor slots = upload(output.batch.slots, reference.device());
      const Tensor weights = dpo_label_weights(config_, output.batch, reference.device());
      return step.add(output, weights, [&](const PairLogProbs& policy) {
        return dpo_terms(config_, policy, reference.index_select(0, slots),
                         partners.defined() ? partners.index_select(0, slots) : Tensor());
      });
    };
    const auto finish = [this, &engine, examples, with_reference, reference, step] {
      if (with_reference) cache(engine, examples, reference);
      return step.finish();
    };
    return {{{pairs_, examples, with_reference, static_cast<double>(examples.size())}, loss}, finish};
  }

  void precompute_reference(Engine& reference, std::span<const int64_t> examples) override {
    const Tensor table = new_table(reference, examples);
    reference.run({pairs_, examples}, [&](const MicroBatchOutput& output) {
      store(output.batch, output.log_probs, table);
      return Tensor();
    });
    cache(reference, examples, table);
  }

  // Scored again among other pairs, one might be rounded differently.
  NamedTensors state() const override { return {{"reference_scores", cached_}}; }

 private:
  // Float64 [examples, 2], for the answers' log-probabilities. Each rank fills in its own pairs.
  static Tensor new_table(const Engine& engine, std::span<const int64_t> examples) {
    return at::zeros({std::ssize(examples), 2}, at::TensorOptions(engine.device()).dtype(at::kDouble));
  }

  void store(const PackedBatch& batch, const Tensor& log_probs, const Tensor& table) const {
    table.index_copy_(0, upload(batch.slots, table.device()),
                      sum_by_side(batch, log_probs, dpo_label_weights(config_, batch, table.device())));
  }

  void cache(Engine& engine, std::span<const int64_t> examples, const Tensor& table) {
    engine.all_reduce(table);
    cached_.index_copy_(0, upload(examples, at::kCPU), table.cpu());
  }

  Tensor known(std::span<const int64_t> examples) const {
    return cached_.index_select(0, upload(examples, at::kCPU));
  }

  bool needs_reference(const Engine& engine, std::span<const int64_t> examples) const {
    return engine.has_reference() && !known(examples).isfinite().all().item<bool>();
  }

  // A pair's derivatives depend on all the others, so a pass without a gradient scores them first.
  Tensor find_partners(Engine& engine, std::span<const int64_t> examples) {
    const bool with_reference = needs_reference(engine, examples);
    const Tensor policy = new_table(engine, examples);
    const Tensor reference = new_table(engine, examples);
    engine.run_forward({pairs_, examples, with_reference}, [&](const MicroBatchOutput& output) {
      store(output.batch, output.log_probs, policy);
      if (with_reference) store(output.batch, output.reference_log_probs, reference);
      return Tensor();
    });
    if (with_reference) cache(engine, examples, reference);
    engine.all_reduce(policy);
    return aot_partners(policy.cpu(), known(examples)).to(engine.device());
  }

  DpoConfig config_;
  const Dataset& pairs_;
  Tensor cached_;  // Float64 [pairs, 2] on the host: the reference model's log-probabilities, or NaN.
};

}  // namespace

ObjectiveKind dpo() {
  // DPO sums over an answer's tokens where SFT averages, so its gradients start that much larger.
  return {.initial_loss_scale = 1024,
          .make = [](const ObjectiveInputs& inputs) -> std::unique_ptr<Objective> {
            return std::make_unique<Dpo>(inputs.sections.get<DpoConfig>(), inputs.dataset);
          },
          .figures = pair_figures,
          .tracked = tracked_pair_metrics};
}

}  // namespace peftrun::objectives
