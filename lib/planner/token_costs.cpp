#include "planner/token_costs.hpp"

#include <algorithm>

#include "model/weights/expert_units.hpp"
#include "planner/block_ledger.hpp"

#include "engine/head_slices.hpp"

namespace peftrun {
namespace {

void cover(Cost& most, const Cost& other) {
  most = {std::max(most.token, other.token), std::max(most.place, other.place),
          std::max(most.label, other.label), std::max(most.fixed, other.fixed)};
}

// Follows Pass's embedding and head, both ways.
void count_embedding_and_head(const JobShape& job, const Arithmetic& math, TokenCosts& costs) {
  const ModelSpec& spec = job.model.spec;
  const double element = math.element;
  const double hidden = real(spec.hidden);
  const double slice = real(job.model.head.front().tokens);
  const double narrow = math.is_narrow() ? 1 : 0;

  const Module embedding = Module::embedding(spec);
  if (!job.change(embedding).tensors.empty()) {
    const ModuleTerms terms = ModuleTerms::of(job, embedding);
    costs.embedding = costs.hidden + kToken * kFloat * (terms.rank + (terms.dora ? hidden : 0));
    // DoRA's norms run over slices of W + BA.
    const Cost temporaries =
        kToken * 3 * kFloat * hidden + when(terms.dora, kOnce * 3 * kFloat * slice * hidden);
    costs.training_head.add(temporaries);
    costs.scoring_head.add(temporaries);
  }

  const bool is_adapted = !job.change(Module::head(spec)).tensors.empty();
  const ModuleTerms terms = ModuleTerms::of(job, Module::head(spec));
  const bool has_rank = terms.rank > 0;
  const double width = (has_rank ? 2 * hidden : hidden) +
                       (spec.head_has_bias ? real(kHeadBiasColumns) : 0);  // See AdaptedHead.
  constexpr double kLabelBytes = 64;  // Its ids, its three sums, its score and its weight.
  costs.scored_head = kLabel * (element * width + kLabelBytes);
  costs.trained_head =
      costs.scored_head + kLabel * ((element + kFloat) * width + (has_rank ? (element + 1) * hidden : 0));

  const Cost frozen = kOnce * element * slice * hidden;
  const Cost floats = kOnce * kFloat * slice * hidden;
  const Cost rows =
      frozen + kOnce * element * slice * width * ((is_adapted ? 1 : 0) + (spec.head_has_bias ? 1 : 0));
  const Cost matmul = math.matmul(kLabel, width, slice);
  const Cost logits = kLabel * element * slice;
  // AdaptedHead::slice() holds W in float32, and with a rank W + BA, its difference from W, and the two
  // joined.
  const Cost adapting =
      when(is_adapted, rows + floats * (has_rank ? 1 + narrow * 3 + (terms.dora ? 1 : 0) : 1));
  for (Peak* peak : {&costs.scoring_head, &costs.training_head}) {
    peak->add(adapting);
    peak->add(rows + logits + matmul);
  }
  // The matmul that is added to the float32 sums is widened first.
  costs.training_head.add(rows + logits + matmul +
                          kLabel * width * (element + (math.widens ? 0 : narrow * kFloat)));
  costs.training_head.add(kLabel * kFloat * width * (1 + narrow));
  if (has_rank && job.adapter.dropout > 0)  // Dropout::reference() hashes in int64.
    costs.training_head.add(kLabel * hidden * (element + 4 * sizeof(int64_t)));
  if (!is_adapted) return;

  // The second pass holds a slice's graph and its float32 gradient. slice_gradient() has the logits, the
  // probabilities, and a mask with its float32 copy, or under a cap two more for the derivative.
  const Cost graph = rows + kOnce * kFloat * slice * width + when(terms.dora, floats);
  costs.training_head.add(graph + kOnce * slice * width * (element + narrow * kFloat) + matmul +
                          kLabel * slice * (spec.logit_cap > 0 ? 4 * kFloat : 3 * kFloat + 1));
  // On the way back LoRA negates the gradient, sums two of them, and copies the sum for any new rows.
  // DoRA also multiplies it by the row scale, and by the rows.
  costs.training_head.add(graph + kOnce * narrow * slice * width * (element + kFloat) +
                          floats * (terms.dora ? 5 : (has_rank ? 3 : 2)));
}

}  // namespace

TokenCosts TokenCosts::of(const JobShape& job, const MemorySettings& settings, const Machine& machine,
                          bool shares_prompts) {
  constexpr double kPlaceBytes = 160;  // A PackedBatch's vectors, and their copies as tensors.
  const ModelSpec& spec = job.model.spec;
  const Arithmetic math(machine);
  TokenCosts costs{.hidden = kToken * math.element * real(spec.residual_width()),
                   .context = kPlace * kPlaceBytes};
  for (const Rope& rope : spec.ropes)
    costs.context += kPlace * 2 * kFloat * real(std::ssize(rope.frequencies));
  if (const auto table = Module::layer_embedding(spec))
    costs.context += kToken * math.element * real(table->out);
  constexpr double kNgramIdBytes = 32;  // In a TokenList.
  for (const NgramTable& table : spec.ngram_tables) {
    costs.context += kToken * (job.needs.reference ? 2 : 1) * real(std::ssize(table.head_rows)) *
                     (math.element * real(table.width) + kNgramIdBytes);
  }

  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    const BlockLedger block(job, layer, settings, machine, shares_prompts);
    Cost saved = block.saved;
    Cost plain;
    costs.widest_attention = {
        .heads = std::max(costs.widest_attention.heads, block.attention_shape.heads),
        .head_size = std::max(costs.widest_attention.head_size, block.attention_shape.head_size)};
    if (settings.kernels == KernelChoice::kReference) {
      // An estimate: plain autograd saves float32 copies of about twice as much, every score, and the
      // weights.
      const double length = real(std::max(job.data.train.longest, job.data.eval.longest));
      const Cost scores = kPlace * kFloat * real(block.attention_shape.heads) * length;
      plain = scores * 3;
      saved = saved * (2 * kFloat / math.element) + scores;
      for (const WeightRows& rows : job.model.units[layer])
        saved += kOnce * math.element * real(rows.count * rows.tensor.columns());
    }
    costs.kept_weights += block.kept_weights;
    costs.kept_block = std::max(costs.kept_block, block.kept_weights);
    for (const Modules* layers : block.unfused) {
      for (const Module& module : *layers) {
        if (math.is_narrow())
          costs.narrowed += math.element * ModuleTerms::of(job, module).rank * real(module.in + module.out);
      }
    }
    costs.context += block.shared * (job.trains ? 2 : 1);
    costs.graphs += saved;
    costs.forward.add(block.unrecorded, plain);
    costs.recomputed.add(block.recorded, plain + saved - block.saved);
    costs.beyond_graph.add(block.recorded, plain - block.saved);
    if (routed_ffn_of(spec.block(layer)) == nullptr) continue;
    costs.split.beside.add(block.recorded, plain + saved - block.saved - block.saved_before_experts);
    // Beside what the block holds: a float32 sum, and the routing weights with their gradient.
    const Cost waiting =
        block.held_at_experts + kToken * kFloat * real(spec.hidden + 2 * spec.experts_per_token);
    cover(costs.split.forward, waiting);
    cover(costs.split.backward, waiting + block.saved_before_experts);
  }
  count_embedding_and_head(job, math, costs);
  return costs;
}

}  // namespace peftrun
