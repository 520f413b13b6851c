#include "engine/sharded_engine.hpp"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <limits>

#include <list>

#include "core/console/meter.hpp"
#include "data/batching/shared_prompts.hpp"
#include "engine/decoding/sampler.hpp"
#include "engine/label_log_probs.hpp"
#include "engine/neftune.hpp"
#include "engine/ngram_rows.hpp"
#include "engine/teacher_divergence.hpp"

namespace peftrun {
namespace {

MicroBatch to_device(const PackedBatch& batch, const Decoder& decoder, at::Device device) {
  MicroBatch uploaded{.tokens = TokenList(batch.input_ids, device),
                      .context = decoder.context(batch.boundaries, batch.positions),
                      .head_positions = upload(batch.label_positions, device),
                      .ngrams = hash_ngrams(batch, decoder.spec(), device)};
  if (!batch.token_at_place.empty()) {
    uploaded.context.token_at_place = upload(batch.token_at_place, device);
    uploaded.context.place_of_token = upload(batch.place_of_token, device);
  }
  return uploaded;
}

// The teacher's lanes join the others. If it has weights of its own, they go through those now instead, and
// leave only the inputs of its lm_head.
std::vector<Lane> with_teacher(std::vector<Lane> lanes, std::vector<Lane> teacher_lanes,
                               const PassContext& context) {
  if (!teacher_lanes.empty() && context.teacher->window != nullptr) {
    Pass({context.teacher->units, *context.teacher->window, context.compute, context.memory,
          context.offload_arena, context.dense_weights},
         std::exchange(teacher_lanes, {}))
        .forward();
  }
  lanes.insert(lanes.begin(), teacher_lanes.begin(), teacher_lanes.end());
  return lanes;
}

}  // namespace

int64_t attention_span(const ModelSpec& spec) {
  for (const auto& block : spec.blocks) {
    if (const Flops flops = block->flops(); flops.per_token_pair > 0)
      return std::max<int64_t>(1, flops.per_token / flops.per_token_pair);
  }
  return std::numeric_limits<int32_t>::max();
}

// The routers' loss counts a prompt in each of its sequences. longrope's factors go by a side's whole length,
// so its two prompts can differ.
bool can_share_prompts(const ModelSpec& spec, double router_weight) {
  return router_weight == 0 &&
         std::ranges::all_of(spec.ropes, [](const Rope& rope) { return rope.long_frequencies.empty(); });
}

ShardedEngine::ShardedEngine(ShardedModel& model, std::optional<TrainingStep> step)
    : model_(model), context_(model.pass_context()), step_(std::move(step)) {}

std::vector<MicroBatches> ShardedEngine::plan_passes(const Request& request) const {
  const MemoryPlan& memory = context_.memory;
  const int64_t most_batches =
      is_within_step_ ? memory.micro_batches_per_training_pass : memory.micro_batches_per_eval_pass;
  const int64_t most_tokens =
      is_within_step_ ? memory.tokens_per_training_pass : std::numeric_limits<int64_t>::max();
  const int ranks = model_.everyone().size();
  const int64_t batch_tokens = std::min(memory.micro_batch_tokens, most_tokens);
  const int64_t span = attention_span(context_.model.spec);
  std::vector<MicroBatches> by_rank =
      request.groups.empty() ? assign_to_ranks(request.dataset, request.examples, ranks, batch_tokens, span)
                             : assign_groups_to_ranks(request.dataset, request.examples, request.groups,
                                                      ranks, batch_tokens, span);
  std::vector<std::vector<int64_t>> tokens(by_rank.size());
  for (size_t rank = 0; rank < by_rank.size(); ++rank) {
    for (const Slots& slots : by_rank[rank]) {
      int64_t& sum = tokens[rank].emplace_back();
      for (const int64_t slot : slots) sum += request.dataset[request.examples[slot]].tokens();
    }
  }
  // Spread evenly, since ranks wait for each other within a pass.
  std::vector<MicroBatches> passes(count_passes(tokens, most_batches, most_tokens));
  MicroBatches& mine = by_rank[model_.everyone().rank()];
  for (size_t i = 0; i < mine.size(); ++i) passes[i % passes.size()].push_back(std::move(mine[i]));
  return passes;
}

// An engine's part of one pass: the policy's lane, and any reference model's or teacher's.
class ShardedEngine::Lanes {
 public:
  // Adds them to the two lists.
  Lanes(ShardedEngine& engine, const Work& work, const MicroBatches& slots, std::vector<Lane>& lanes,
        std::vector<Lane>& teacher_lanes)
      : engine_(engine),
        work_(work),
        policy_(labels_, spec().logit_cap, work.request.temperature, engine.step_.has_value(),
                engine.context_.compute) {
    const Request& request = work.request;
    const std::optional<TrainingStep>& step = engine.step_;
    const bool shares_prompts = (request.dataset[0].is_pair() || !request.groups.empty()) &&
                                can_share_prompts(spec(), engine.router_weight());
    Lane lane{.model = &engine.model_.policy(), .head = &policy_};
    for (const Slots& own : slots) {
      PackedBatch& batch =
          batches_.emplace_back(pack(request.dataset, request.examples, own, step ? step->dropout_key : 0));
      if (shares_prompts) share_prompts(batch, request.groups);
      lane.batches.push_back(to_device(batch, lane.model->decoder, engine.device()));
      if (!request.divergence) labels_.emplace_back(batch.label_ids, engine.device());
    }
    if (request.divergence) {
      teacher_lanes.push_back(make_teacher_lane());
      lane.head = &*divergence_;
    }
    lanes.push_back(lane);
    if (step) make_trainable(lanes.back(), *step);
    if (!request.with_reference) return;
    reference_.emplace(labels_, spec().logit_cap, request.temperature, /*with_gradient=*/false,
                       engine.context_.compute);
    lanes.push_back({engine.model_.reference(), std::move(lane.batches), &*reference_});
  }

  // Between the ways forward and back.
  void compute_loss() {
    const std::optional<TrainingStep>& step = engine_.step_;
    if (divergence_) divergence_->add_to(work_.request.divergence->sums);
    for (size_t i = 0; i < labels_.size(); ++i) {
      const Tensor derivatives =
          work_.loss({batches_[i], policy_.log_probs(i), reference_ ? reference_->log_probs(i) : Tensor()});
      if (step) policy_.add_derivatives(derivatives.mul(step->loss_scale / work_.request.normalizer));
    }
    reference_.reset();
    for (const auto& balance : balances_)
      engine_.router_sum_.add_(balance->finish(step->router_weight * step->loss_scale / engine_.tokens_));
  }

 private:
  const ModelSpec& spec() const { return engine_.context_.model.spec; }

  Lane make_teacher_lane() {
    ensure(engine_.context_.teacher != nullptr, "a divergence is asked for only where there is a teacher");
    const Teacher& teacher = *engine_.context_.teacher;
    const Request& request = work_.request;
    const std::optional<TrainingStep>& step = engine_.step_;
    divergence_.emplace(DivergenceRule{request.divergence->beta, request.temperature, spec().logit_cap,
                                       teacher.units.spec.logit_cap},
                        step ? std::optional(step->loss_scale / request.normalizer) : std::nullopt,
                        engine_.context_.compute);
    Lane lane{.model = teacher.model.get(), .head = &divergence_->teacher_head()};
    for (PackedBatch batch : batches_) {
      // The student can sample a row that only pads its lm_head, and that the teacher's embedding lacks.
      for (int64_t& id : batch.input_ids) id = std::min(id, teacher.units.spec.vocabulary - 1);
      lane.batches.push_back(to_device(batch, lane.model->decoder, engine_.device()));
    }
    return lane;
  }

  void make_trainable(Lane& lane, const TrainingStep& step) {
    lane.training = {&policy_, &step.gradients};
    if (divergence_) lane.training->head = &*divergence_;
    for (size_t i = 0; i < batches_.size(); ++i) {
      BatchContext& context = lane.batches[i].context;
      const std::vector<uint64_t>& keys = batches_[i].token_keys;
      context.token_keys = upload(keys.data(), std::ssize(keys), at::kLong, engine_.device());
      context.noise_bounds = neftune_bounds(batches_[i], step.neftune_alpha, spec().hidden, engine_.device());
      if (step.router_weight > 0)
        balances_.push_back(context.balance =
                                std::make_shared<RouterBalance>(context.sequences, spec().experts));
    }
  }

  ShardedEngine& engine_;
  const Work& work_;
  std::vector<PackedBatch> batches_;
  std::vector<TokenList> labels_;
  LabelLogProbs policy_;
  std::optional<LabelLogProbs> reference_;
  std::optional<TeacherDivergence> divergence_;  // In place of `policy_`, which then has no labels.
  std::vector<std::shared_ptr<RouterBalance>> balances_;
};

void ShardedEngine::run(const Request& request, const LossFunction& loss) {
  run_together(std::array{std::pair(this, Work{request, loss})});
}

void ShardedEngine::run_forward(const Request& request, const LossFunction& read) {
  ShardedEngine forward(model_);
  forward.is_within_step_ = is_within_step_;
  forward.run(request, read);
}

std::vector<SampledAnswer> ShardedEngine::sample(const SampleRequest& request) {
  return sample_answers(request, model_.policy(), context_, model_.everyone(), between_passes_);
}

void ShardedEngine::run_together(std::span<const std::pair<ShardedEngine*, Work>> all) {
  std::vector<std::vector<MicroBatches>> passes;  // By engine.
  size_t most_passes = 0;
  for (const auto& [engine, work] : all) {
    most_passes = std::max(most_passes, passes.emplace_back(engine->plan_passes(work.request)).size());
    if (engine->router_weight() == 0) continue;
    engine->tokens_ = static_cast<double>(count_tokens(work.request.dataset, work.request.examples).tokens);
    engine->router_sum_ = at::zeros({1}, engine->context_.compute.options(at::kDouble));
  }
  const ShardedEngine& first = *all.front().first;
  std::optional<Meter> meter;
  if (!first.is_within_step_) meter.emplace();
  for (size_t i = 0; i < most_passes; ++i) {
    if (meter)
      meter->update(
          [&] { return Reading{"evaluating", static_cast<double>(i) / static_cast<double>(most_passes)}; });
    std::list<Lanes> parts;
    std::vector<Lane> lanes;
    std::vector<Lane> teacher_lanes;
    for (size_t k = 0; k < all.size(); ++k) {
      if (i < passes[k].size())
        parts.emplace_back(*all[k].first, all[k].second, passes[k][i], lanes, teacher_lanes);
    }
    Pass pass(first.context_, with_teacher(std::move(lanes), std::move(teacher_lanes), first.context_));
    pass.forward();
    for (Lanes& part : parts) part.compute_loss();
    if (first.step_) pass.backward();
  }
  for (const auto& [engine, work] : all) {
    if (engine->router_weight() == 0) continue;
    engine->all_reduce(engine->router_sum_);
    engine->router_aux_loss_ = engine->router_sum_.item<double>() / std::max(1.0, engine->tokens_);
  }
}

}  // namespace peftrun
