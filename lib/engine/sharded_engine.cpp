#include "engine/sharded_engine.hpp"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <limits>

#include "core/console/meter.hpp"
#include "data/batching/shared_prompts.hpp"
#include "engine/label_log_probs.hpp"
#include "engine/neftune.hpp"

namespace peftrun {
namespace {

MicroBatch to_device(const PackedBatch& batch, const Decoder& decoder, at::Device device) {
  MicroBatch uploaded{.tokens = TokenList(batch.input_ids, device),
                      .context = decoder.context(batch.boundaries, batch.positions),
                      .head_positions = upload(batch.label_positions, device)};
  if (!batch.token_at_place.empty()) {
    uploaded.context.token_at_place = upload(batch.token_at_place, device);
    uploaded.context.place_of_token = upload(batch.place_of_token, device);
  }
  return uploaded;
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
      step_ ? memory.micro_batches_per_training_pass : memory.micro_batches_per_eval_pass;
  const int64_t most_tokens = step_ ? memory.tokens_per_training_pass : std::numeric_limits<int64_t>::max();
  std::vector<MicroBatches> by_rank =
      assign_to_ranks(request.dataset, request.examples, model_.everyone().size(),
                      std::min(memory.micro_batch_tokens, most_tokens), attention_span(context_.model.spec));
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

void ShardedEngine::run(const Request& request, const LossFunction& loss) {
  const std::vector<MicroBatches> passes = plan_passes(request);
  const bool shares_prompts =
      request.dataset[0].is_pair() && can_share_prompts(context_.model.spec, router_weight());
  const bool balances = router_weight() > 0;
  const double tokens =
      balances ? static_cast<double>(count_tokens(request.dataset, request.examples).tokens) : 0;
  const Tensor router_sum = balances ? at::zeros({1}, context_.compute.options(at::kDouble)) : Tensor();
  std::optional<Meter> meter;
  if (!step_) meter.emplace();
  for (size_t i = 0; i < passes.size(); ++i) {
    if (meter)
      meter->update(
          [&] { return Reading{"evaluating", static_cast<double>(i) / static_cast<double>(passes.size())}; });
    std::vector<PackedBatch> batches;
    for (const Slots& slots : passes[i]) {
      batches.push_back(pack(request.dataset, request.examples, slots, step_ ? step_->dropout_key : 0));
      if (shares_prompts) share_prompts(batches.back());
    }
    const Tensor router_loss = run_pass(request, batches, tokens, loss);
    if (balances) router_sum.add_(router_loss);
  }
  if (!balances) return;
  all_reduce(router_sum);
  router_aux_loss_ = router_sum.item<double>() / tokens;
}

Tensor ShardedEngine::run_pass(const Request& request, const std::vector<PackedBatch>& batches, double tokens,
                               const LossFunction& loss) {
  const ModelSpec& spec = context_.model.spec;
  std::vector<TokenList> labels;
  LabelLogProbs policy(labels, spec.logit_cap, step_.has_value(), context_.compute);
  std::optional<LabelLogProbs> reference;
  std::vector<Lane> lanes{{.model = &model_.policy(), .head = &policy}};
  for (const PackedBatch& batch : batches) {
    lanes[0].batches.push_back(to_device(batch, model_.policy().decoder, device()));
    labels.emplace_back(batch.label_ids, device());
  }
  if (request.with_reference) {
    reference.emplace(labels, spec.logit_cap, /*with_gradient=*/false, context_.compute);
    lanes.push_back({model_.reference(), lanes[0].batches, &*reference});
  }
  std::vector<std::shared_ptr<RouterBalance>> balances;
  if (step_) lanes[0].training = {&policy, &step_->gradients};
  for (size_t i = 0; step_ && i < batches.size(); ++i) {
    BatchContext& context = lanes[0].batches[i].context;
    context.token_keys =
        upload(batches[i].token_keys.data(), std::ssize(batches[i].token_keys), at::kLong, device());
    context.noise_bounds = neftune_bounds(batches[i], step_->neftune_alpha, spec.hidden, device());
    if (router_weight() > 0)
      balances.push_back(context.balance = std::make_shared<RouterBalance>(context.sequences, spec.experts));
  }

  Pass pass(context_, std::move(lanes));
  pass.forward();
  for (size_t i = 0; i < batches.size(); ++i) {
    const Tensor derivatives =
        loss({batches[i], policy.log_probs(i), reference ? reference->log_probs(i) : Tensor()});
    if (step_) policy.add_derivatives(derivatives.mul(step_->loss_scale / request.normalizer));
  }
  if (!step_) return {};
  reference.reset();
  Tensor router_loss = router_weight() > 0 ? at::zeros({1}, context_.compute.options(at::kDouble)) : Tensor();
  for (const auto& balance : balances)
    router_loss.add_(balance->finish(router_weight() * step_->loss_scale / tokens));
  pass.backward();
  return router_loss;
}

}  // namespace peftrun
