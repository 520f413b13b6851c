#include "ops/attention/tiled_attention.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "kernels/api/softmax.hpp"

namespace peftrun {
namespace {

constexpr int64_t kKeyMultiple = 8;  // Keeps a row of scores aligned for 16-byte accesses.

// Tokens of the micro-batch: queries [first_query, end) and keys [first_key, end).
struct Tile {
  int64_t first_key;
  int64_t first_query;
  int64_t end;

  // -> [kv_heads, heads of each * queries, head_size]
  Tensor queries(const Tensor& x, int64_t kv_heads) const {
    return x.slice(0, first_query, end).transpose(0, 1).reshape({kv_heads, -1, x.size(2)});
  }

  void set_queries(const Tensor& x, const Tensor& values) const {
    x.slice(0, first_query, end).copy_(values.view({x.size(1), -1, x.size(2)}).transpose(0, 1));
  }

  // -> [kv_heads, keys, head_size]
  Tensor keys(const Tensor& x) const { return x.slice(0, first_key, end).transpose(0, 1); }
};

std::vector<Tile> tiles_of(const Sequences& sequences, int64_t queries, int64_t window) {
  std::vector<Tile> tiles;
  for (size_t i = 0; i + 1 < sequences.boundaries.size(); ++i) {
    const int64_t start = sequences.boundaries[i];
    const int64_t length = sequences.boundaries[i + 1] - start;
    for (int64_t first = 0; first < length; first += queries) {
      const int64_t first_key = std::max<int64_t>(0, first - window + 1) / kKeyMultiple * kKeyMultiple;
      tiles.push_back({start + first_key, start + first, start + std::min(length, first + queries)});
    }
  }
  return tiles;
}

// `grads`, if defined, goes from the weights' gradient to the scores'.
Tensor weights_of(const Tile& tile, const Tensor& q, const Tensor& k, const AttentionRule& rule,
                  const Tensor& grads) {
  Tensor scores =
      at::empty({q.size(0), q.size(1), k.size(1)}, q.options()).baddbmm_(q, k.mT(), 0, rule.scale);
  kernels_for(scores).run(
      kernels::AttentionWeights{.type = kernel_type(scores),
                                .scores = scores.data_ptr(),
                                .grads = data_or_null(grads),
                                .rows = q.size(0) * q.size(1),
                                .width = k.size(1),
                                .queries = tile.end - tile.first_query,
                                .first_query = tile.first_query - tile.first_key,
                                .window = rule.window,
                                .cap = rule.cap,
                                .sinks = static_cast<const float*>(data_or_null(rule.sinks))});
  return scores;
}

}  // namespace

Attended attend_in_tiles(const Qkv& inputs, const Sequences& sequences, const AttentionRule& rule) {
  const AttentionRule bounded{rule.scale, rule.window > 0 ? rule.window : sequences.longest, rule.cap,
                              rule.sinks};
  const std::vector<Tile> tiles = tiles_of(sequences, kTileQueries, bounded.window);
  const int64_t kv_heads = inputs.k.size(1);
  const Tensor output = at::empty(inputs.q.sizes(), inputs.q.options());
  for (const Tile& tile : tiles) {
    const Tensor weights =
        weights_of(tile, tile.queries(inputs.q, kv_heads), tile.keys(inputs.k), bounded, {});
    tile.set_queries(output, weights.bmm(tile.keys(inputs.v)));
  }

  return {
      output, [=](const Tensor& output_grad, const Qkv& grads) {
        const Tensor k_grad = inputs.k.new_zeros(inputs.k.sizes(), at::kFloat);
        const Tensor v_grad = k_grad.clone();
        for (const Tile& tile : tiles) {
          const Tensor q = tile.queries(inputs.q, kv_heads);
          const Tensor tile_grad = tile.queries(output_grad, kv_heads);
          const Tensor score_grads = tile_grad.bmm(tile.keys(inputs.v).mT());
          const Tensor weights = weights_of(tile, q, tile.keys(inputs.k), bounded, score_grads);
          tile.keys(v_grad).add_(weights.mT().bmm(tile_grad));
          tile.keys(k_grad).add_(score_grads.mT().bmm(q), bounded.scale);
          tile.set_queries(
              grads.q,
              at::empty(q.sizes(), q.options()).baddbmm_(score_grads, tile.keys(inputs.k), 0, bounded.scale));
        }
        grads.k.copy_(k_grad);
        grads.v.copy_(v_grad);
      }};
}

}  // namespace peftrun
