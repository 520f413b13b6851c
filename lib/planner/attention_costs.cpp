#include "planner/attention_costs.hpp"

#include "core/units.hpp"
#include "ops/attention/gpu_attention.hpp"
#include "ops/attention/tiled_attention.hpp"

namespace peftrun {
namespace {

// Bytes for each place, with q's heads and with k's.
struct Widths {
  Cost queries;
  Cost keys;

  Widths(const AttentionShape& shape, double element)
      : queries(kPlace * element * real(shape.heads * shape.head_size)),
        keys(kPlace * element * real(shape.kv_heads * shape.head_size)) {}
};

Cost log_sums(const AttentionShape& shape) { return kPlace * kFloat * real(shape.heads); }

// The float32 sums of q's gradient, and a scalar for each query. A head is padded to whole tiles.
Cost workspace(const AttentionShape& shape, int64_t tile_width) {
  return (kPlace + kOnce * kMostAttentionPadding) * kFloat *
         real(shape.heads * (round_up(shape.head_size, tile_width) + 1));
}

// The groups' outputs are joined. The backward pass has gradients of k and v for each query head, and their
// sums.
AttentionCosts flash(const AttentionShape& shape, double element) {
  const Widths widths(shape, element);
  return {log_sums(shape), widths.queries,
          widths.queries * 3 + widths.keys * 2 + workspace(shape, shape.head_size > 128 ? 64 : 32)};
}

// It takes copies of q, k and v with as many heads as q, and returns gradients like them. Where heads are
// padded, the output and its gradient are copied too.
AttentionCosts memory_efficient(const AttentionShape& shape, double element) {
  constexpr int64_t kMostExamples =
      kMostAttentionPadding / kAttentionTile;  // A call pads each to its longest.
  constexpr int64_t kMostKeySplits = 200;  // Each has a tile of sums for k and v. See attention_backward.cu.
  const int64_t padded = round_up(shape.head_size, kGpuHeadMultiple);
  const Cost queries = kPlace * element * real(shape.heads * padded);
  const double padding_copies = padded > shape.head_size ? 2 : 0;
  const Cost key_sums =
      kOnce * kFloat * real(kMostKeySplits * kAttentionTile * round_up(padded, kAttentionTile));
  return {log_sums(shape) * kMostExamples, queries * (3 + padding_copies),
          queries * (6 + padding_copies) + workspace(shape, kAttentionTile) + key_sums};
}

// Two tiles of scores, a few of queries, and k's and v's gradients in float32 with one tile's share of
// either.
AttentionCosts tiled(const AttentionShape& shape, const AttentionRule& rule, double element,
                     int64_t longest) {
  const int64_t keys = rule.window > 0 ? std::min(rule.window + kTileQueries, longest) : longest;
  const Cost tiles = kOnce * element * real(shape.heads * std::min(longest, kTileQueries)) *
                     real(2 * keys + 3 * shape.head_size);
  return {{}, tiles, tiles + Widths(shape, 2 * kFloat + element).keys};
}

Cost larger_parts(const Cost& a, const Cost& b) {
  return {.place = std::max(a.place, b.place), .fixed = std::max(a.fixed, b.fixed)};
}

}  // namespace

// It works in float32, and has gradients of k and v for each query head.
AttentionCosts AttentionCosts::on_cpu(const AttentionShape& shape, at::ScalarType dtype) {
  const Widths floats(shape, kFloat);
  const double is_narrow = dtype == at::kFloat ? 0 : 1;
  const Cost widened = (floats.queries + floats.keys) * 2 * is_narrow;
  return {log_sums(shape), widened, floats.queries * (3 + is_narrow) + floats.keys + widened};
}

// Follows attend(). The GPUs with the fewest kernels are sm_75, and of those with bfloat16 sm_86.
AttentionCosts AttentionCosts::on_gpu(const AttentionShape& shape, const AttentionRule& rule,
                                      at::ScalarType dtype, int64_t longest) {
  const auto element = static_cast<double>(c10::elementSize(dtype));
  const AttentionCosts in_tiles = tiled(shape, rule, element, longest);
  if (rule.cap > 0) return in_tiles;
  if (choose_gpu_attention(dtype == at::kBFloat16 ? 86 : 75, dtype, shape.head_size) == GpuAttention::kFlash)
    return flash(shape, element);
  const AttentionCosts whole = memory_efficient(shape, element);
  if (rule.window == 0 || rule.window >= longest) return whole;
  return {whole.saved, larger_parts(whole.forward, in_tiles.forward),
          larger_parts(whole.backward, in_tiles.backward)};
}

// The shared keys have a gradient for each head, and the queries' shared features are reordered through a
// copy.
LatentCosts LatentCosts::on_cpu(const LatentShape& shape, at::ScalarType dtype) {
  const auto element = static_cast<double>(c10::elementSize(dtype));
  const double widened = dtype == at::kFloat ? 0 : kFloat;
  const Cost output = kPlace * real(shape.heads * shape.value_size);
  const Cost inputs =
      kPlace * real(shape.heads * (shape.key_size() + shape.own_size + shape.value_size) + shape.shared_size);
  const Cost shared = kPlace * real(shape.heads * shape.shared_size);
  return {(inputs + output) * element + log_sums(shape.padded()),
          (inputs + output) * widened + shared * element,
          output * element + (inputs + shared) * kFloat + (inputs + output * 2) * widened};
}

// It keeps four padded matrices, and has their gradients. The projections' outputs last through the forward
// pass.
LatentCosts LatentCosts::padded(const LatentShape& shape, at::ScalarType dtype, bool is_on_cpu) {
  const AttentionShape whole = shape.padded();
  const AttentionCosts kernel = is_on_cpu ? AttentionCosts::on_cpu(whole, dtype)
                                          : AttentionCosts::on_gpu(whole, {}, dtype, /*longest=*/0);
  const Cost feature = kPlace * real(shape.heads * static_cast<int64_t>(c10::elementSize(dtype)));
  const Cost operands = feature * real(4 * whole.head_size);
  const auto if_padded = [&](int64_t size) { return feature * real(size < whole.head_size ? size : 0); };
  const Cost unpadded = if_padded(shape.key_size()) + if_padded(shape.value_size);
  return {operands + kernel.saved,
          feature * real(shape.own_size + shape.value_size) + unpadded + kernel.forward,
          operands + unpadded + kernel.backward};
}

}  // namespace peftrun
