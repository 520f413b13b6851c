#include "train/engine.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/console/meter.hpp"
#include "data/batching/shared_prompts.hpp"
#include "model/modules.hpp"

namespace peftrun {
namespace {

std::vector<int64_t> every_example(const Dataset& dataset) {
  std::vector<int64_t> examples(dataset.size());
  std::iota(examples.begin(), examples.end(), 0);
  return examples;
}

}  // namespace

// Forward and back, a token costs 4 for each weight, and causal attention 7 for each query feature and token
// of the example.
int64_t attention_span(const ModelSpec& spec) {
  const int64_t query_features = spec.attention.heads * spec.attention.head_size;
  return std::max<int64_t>(1, 4 * active_block_parameters(spec) / (7 * query_features));
}

// The routers' loss counts a prompt in each of its sequences. longrope's factors go by a side's whole length,
// so its two prompts can differ.
bool can_share_prompts(const ModelSpec& spec, double router_weight) {
  return router_weight == 0 &&
         std::ranges::all_of(spec.ropes, [](const Rope& rope) { return rope.long_frequencies.empty(); });
}

void Engine::for_each_sweep(const Dataset& dataset, std::span<const int64_t> examples, uint64_t step_key,
                            int64_t batches_per_sweep, int64_t tokens_per_sweep, bool shares_prompts,
                            const Visit& visit) {
  const std::vector<MicroBatches> dealt = assign_to_ranks(
      dataset, examples, everyone_.size(), std::min(context_.memory.micro_batch_tokens, tokens_per_sweep),
      attention_span(context_.model.spec));
  const MicroBatches& mine = dealt[everyone_.rank()];
  std::vector<std::vector<int64_t>> tokens(dealt.size());
  for (size_t rank = 0; rank < dealt.size(); ++rank) {
    for (const Slots& slots : dealt[rank]) {
      int64_t& sum = tokens[rank].emplace_back();
      for (const int64_t slot : slots) sum += dataset[examples[slot]].tokens();
    }
  }
  const int64_t sweeps = count_passes(tokens, batches_per_sweep, tokens_per_sweep);

  for (int64_t sweep = 0; sweep < sweeps; ++sweep) {
    // Spread evenly, since ranks wait for each other within a sweep.
    Batches batches;
    for (int64_t i = sweep; i < std::ssize(mine); i += sweeps) {
      batches.push_back(pack(dataset, examples, mine[i], step_key));
      if (shares_prompts && dataset[0].is_pair()) share_prompts(batches.back());
    }
    visit(batches, sweep, sweeps);
  }
}

void Engine::score_all(const Dataset& dataset, const SweepContext& context,
                       const std::function<void(const Batches&, const Tensors&)>& use) {
  Meter meter;
  const Visit score = [&](const Batches& batches, int64_t sweep, int64_t sweeps) {
    meter.update(
        [&] { return Reading{"evaluating", static_cast<double>(sweep) / static_cast<double>(sweeps)}; });
    use(batches, Sweep(context, batches, /*trains=*/false).forward());
  };
  for_each_sweep(dataset, every_example(dataset), 0, context_.memory.micro_batches_per_scoring_sweep,
                 std::numeric_limits<int64_t>::max(), can_share_prompts(context_.model.spec, 0), score);
}

SweepContext Engine::context_for(const LossSum& loss) const {
  SweepContext context = context_;
  if (!loss.needs_reference()) context.reference = nullptr;
  return context;
}

Scores Engine::evaluate(const Dataset& dataset, ReferenceScores& kept) {
  const std::vector<int64_t> examples = every_example(dataset);
  LossSum loss(dataset, examples, dpo_, kept, context_.compute.device);
  score_all(dataset, context_for(loss),
            [&](const Batches& batches, const Tensors& scored) { loss.add(batches, scored); });
  return loss.finish(everyone_);
}

Tensor Engine::score_pairs(const Dataset& pairs) {
  const Tensor table = at::zeros({pairs.size(), 2}, context_.compute.options(at::kDouble));
  score_all(pairs, context_, [&](const Batches& batches, const Tensors& scored) {
    for (size_t i = 0; i < batches.size(); ++i) store_pair_scores(batches[i], scored[i], table);
  });
  everyone_.all_reduce(table).wait();
  return table.cpu();
}

Scores Engine::backpropagate(const Dataset& dataset, std::span<const int64_t> examples, uint64_t step_key,
                             double loss_scale, double router_weight, ReferenceScores& kept,
                             GradientShards& gradients) {
  LossSum loss(dataset, examples, dpo_, kept, context_.compute.device);
  const auto count = static_cast<double>(loss.count());
  const auto tokens = static_cast<double>(count_tokens(dataset, examples).tokens);
  const Tensor router_sum = at::zeros({1}, context_.compute.options(at::kDouble));
  const Visit train = [&](const Batches& batches, int64_t /*sweep*/, int64_t /*sweeps*/) {
    Sweep sweep(context_for(loss), batches, /*trains=*/true);
    if (context_.memory.offload_inputs) sweep.offload_inputs(offload_arena_);
    if (router_weight > 0) sweep.watch_routers();
    Tensors weights = loss.add(batches, sweep.forward());
    for (Tensor& slopes : weights) slopes = slopes.mul_(loss_scale / count).unsqueeze(1);
    if (router_weight > 0) router_sum.add_(sweep.router_loss(router_weight * loss_scale / tokens));
    sweep.backward(weights, gradients);
  };
  for_each_sweep(dataset, examples, step_key, context_.memory.micro_batches_per_training_sweep,
                 context_.memory.tokens_per_training_sweep,
                 can_share_prompts(context_.model.spec, router_weight), train);
  Scores scores = loss.finish(everyone_);
  if (router_weight > 0) {
    everyone_.all_reduce(router_sum).wait();
    scores.router_aux_loss = router_sum.item<double>() / tokens;
  }
  return scores;
}

}  // namespace peftrun
