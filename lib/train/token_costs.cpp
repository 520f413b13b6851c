#include "train/token_costs.hpp"

#include <algorithm>

namespace peftrun {
namespace {

constexpr double kFloat = 4;

double real(int64_t count) { return static_cast<double>(count); }

// One block's counts, in elements of the compute type. All but the weights are for one token.
struct BlockCounts {
  double saved = 0;
  double in_flight = 0;
  double unsaved_peak = 0;
  double stacked_weights = 0;  // The largest matrix of one GEMM.
  double largest_weight = 0;
  bool reads_weights = false;  // DoRA does, for its norms.
};

// Linear layers that share an input, which `share` of the tokens pass through. Returns their outputs' width.
double count_linears(const Modules& layers, double share, bool is_input_saved, const AdapterSpec& adapter,
                     BlockCounts& counts) {
  if (layers.empty()) return 0;
  const double in = real(layers.front().in);
  double out = 0;
  bool saves_input = false;
  bool rescales = false;
  for (const Module& layer : layers) {
    out += real(layer.out);
    counts.largest_weight = std::max(counts.largest_weight, in * real(layer.out));
    const auto found = adapter.changes.find(layer.path);
    if (found == adapter.changes.end()) continue;
    const LazyChange& change = found->second;
    saves_input |= change.has(Role::kA) || change.has(Role::kSaved);
    counts.reads_weights |= change.has(Role::kMagnitude);
    if (change.has(Role::kA)) counts.saved += share * real(change.at(Role::kA).rows());
    if (!change.has(Role::kMagnitude) && !change.has(Role::kScale)) continue;
    rescales = true;
    counts.saved += share * real(layer.out);  // The output before it is scaled.
  }
  if (saves_input && !is_input_saved) counts.saved += share * in;
  counts.stacked_weights = std::max(counts.stacked_weights, in * out);
  // The output's gradient and the input's, with a second of each for a rescaling or for dropout.
  const double gradients = out * (rescales ? 2 : 1) + in * (adapter.dropout > 0 ? 2 : 1);
  counts.in_flight = std::max(counts.in_flight, share * gradients);
  return out;
}

BlockCounts count_block(const JobShape& job, int64_t layer) {
  const ModelSpec& spec = job.model.spec;
  const AdapterSpec& adapter = job.adapter;
  const BlockModules block = BlockModules::of(spec, layer);
  const double hidden = real(spec.hidden);
  const double queries = real(spec.attention.heads * spec.attention.head_size);
  BlockCounts counts;
  const double qkv = count_linears(block.qkv, 1, false, adapter, counts);
  count_linears(block.attention_out, 1, true, adapter, counts);
  const double experts = count_linears(block.router, 1, false, adapter, counts);
  const double picks = experts > 0 ? real(spec.experts.per_token) : 1;
  const double share = picks / real(std::ssize(block.mlps));
  double mlp_in = 0;
  for (const MlpModules& mlp : block.mlps) {
    mlp_in = count_linears(mlp.in, share, false, adapter, counts);
    count_linears(mlp.out, share, false, adapter, counts);
  }
  const double inner = real(block.mlps.front().out.front().in);
  const double norms = 2 + real(std::ssize(block.attention_out_norm) + std::ssize(block.mlp_out_norm));

  counts.saved += norms * hidden;                                  // Each norm's input.
  counts.saved += block.qk_norms.empty() ? 0 : qkv;                // Likewise.
  counts.saved += picks * mlp_in;                                  // The activation's input.
  counts.saved += experts > 0 ? picks * hidden + 2 * experts : 0;  // The experts' outputs, and the routing.
  // Attention saves its input and output, and for each side of a pair, shared or not.
  counts.saved = job.data.computed_share * counts.saved + qkv + queries;
  const double mlp_flow = share * (mlp_in + inner) + (experts > 0 ? 3 * picks * hidden : 0);
  counts.in_flight = 2 * hidden + std::max({counts.in_flight, mlp_flow, 2 * qkv});
  counts.unsaved_peak = 5 * hidden + std::max(mlp_flow, 2 * qkv);
  return counts;
}

// On a card, attention under a cap holds two tiles of scores.
double score_tiles(const ModelSpec& spec, int64_t length) {
  constexpr int64_t kTileQueries = 512;
  int64_t keys = 0;
  for (const BlockSpec& block : spec.blocks) {
    const AttentionRule& rule = block.attention;
    if (rule.cap > 0) keys = std::max(keys, rule.window > 0 ? std::min(rule.window, length) : length);
  }
  return 2 * real(spec.attention.heads * std::min(length, kTileQueries)) * real(keys);
}

}  // namespace

TokenCosts TokenCosts::of(const JobShape& job, const Config& config, const Machine& machine) {
  const ModelSpec& spec = job.model.spec;
  const auto element = static_cast<double>(c10::elementSize(machine.dtype));
  const double hidden = real(spec.hidden);
  const int64_t length = std::max(job.data.longest, job.data.eval_longest);
  TokenCosts costs{.hidden = element * hidden * job.data.computed_share,
                   .trained_target = (2 * element + kFloat) * hidden,
                   .scored_target = element * hidden};

  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    BlockCounts counts = count_block(job, layer);
    if (config.distributed.kernels == KernelChoice::kReference) {
      // Plain autograd saves about twice as much, and every score.
      const double scores = real(spec.attention.heads * length) * kFloat / element;
      counts.saved = 2 * counts.saved + scores;
      counts.in_flight += 2 * scores;
      counts.unsaved_peak += 3 * scores;
    }
    costs.graphs += element * counts.saved;
    costs.graph = std::max(costs.graph, element * counts.saved);
    costs.backward = std::max(costs.backward, element * counts.in_flight);
    costs.forward = std::max(costs.forward, element * counts.unsaved_peak);
    const double widened = counts.reads_weights && element < kFloat ? kFloat * counts.largest_weight : 0;
    costs.block_scratch = std::max(costs.block_scratch, element * counts.stacked_weights + widened);
    if (counts.reads_weights || !config.model.base_adapters.empty())
      costs.attach_scratch = std::max(costs.attach_scratch, 2 * kFloat * counts.largest_weight);
  }
  if (machine.has_cards) costs.block_scratch += element * score_tiles(spec, length);

  const double slice = real(job.model.head.front().tokens);
  const bool trains_head = job.adapter.changes.contains(kHeadPath);
  costs.logits = slice * (element + (trains_head ? 2 * kFloat : 0)) + 2 * kFloat * hidden;
  costs.head_scratch = slice * hidden * (element + (trains_head ? 3 * kFloat : 0));
  return costs;
}

}  // namespace peftrun
