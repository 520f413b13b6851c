#include "planner/linear_costs.hpp"

#include <algorithm>
#include <limits>

#include "adapter/kinds.hpp"
#include "core/units.hpp"
#include "kernels/api/packed_matmul.hpp"
#include "kernels/api/scale_columns.hpp"
#include "ops/linear/stacked_layer.hpp"
#include "ops/linear/unpacked_matmul.hpp"

namespace peftrun {

LinearModel::LinearModel(const JobShape& job, int64_t layer, const MemorySettings& settings,
                         const Machine& machine)
    : job_(job),
      math_(machine),
      dtype_(machine.dtype),
      layout_(UnitLayout::of(job.model.units[layer], settings.storage(machine.dtype))),
      drops_(job.trains && job.adapter.dropout > 0 && !job.needs.no_dropout),
      may_fuse_(settings.kernels == KernelChoice::kFast) {}

bool LinearModel::fuses(std::span<const Modules* const> by_expert) const {
  if (!may_fuse_) return false;
  for (const Modules* layers : by_expert) {
    for (size_t i = 0; i < layers->size(); ++i) {
      const Module& layer = (*layers)[i];
      const Module& first = (*by_expert.front())[i];
      const ModuleTerms terms = ModuleTerms::of(job_, layer);
      const LazyChange& change = job_.change(layer);
      const bool is_plain = terms.frozen_count == 0 && !terms.ssf && !terms.saved &&
                            !changes_bias(change, layer.has_bias) &&
                            (!terms.dora || fuses_dora(dtype_, by_expert.size() > 1 && layer.has_bias));
      const bool is_like_first =
          terms == ModuleTerms::of(job_, first) && change.alpha == job_.change(first).alpha &&
          format_of(layer) == format_of(first) && layer.has_bias == layers->front().has_bias;
      if (!is_plain || !is_like_first) return false;
    }
  }
  return true;
}

bool LinearModel::lies_in_place(const Modules& layers) const {
  const WeightFormat& format = format_of(layers.front());
  return layers.size() == 1 && format.is_dense() && format.dense_dtype == dtype_;
}

double LinearModel::kept_bytes(const Modules& layers) const {
  if (std::ranges::all_of(layers, [&](const Module& layer) { return format_of(layer).is_dense(); })) return 0;
  int64_t out = 0;
  int64_t rank = 0;
  for (const Module& layer : layers) {
    out += layer.out;
    rank += static_cast<int64_t>(ModuleTerms::of(job_, layer).rank);
  }
  return real(out + rank) * real(round_up(layers.front().in + rank, kBestPitch)) * math_.element;
}

// What a BlockMatmul takes beside its factors and its result. See multiply_unpacked().
Cost LinearModel::block_matmul(const FusedShape& shape, double depth, double width, double rank,
                               bool in_place) const {
  if (shape.reads_packed) return {};
  const bool may_join = !math_.on_cpu && rank > 0 && depth < width;
  const double joined = depth + rank + real(kBestPitch);
  return may_join ? (kToken + kOnce * width) * joined * math_.element
                  : kOnce * width * (rank + (in_place ? 0 : depth)) * math_.element;
}

LinearCosts LinearModel::count_fused(const Modules& layers, const FusedShape& shape) const {
  const double in = real(layers.front().in);
  const Cost x = matrix(in) * shape.k;
  // A layer's dropped input, which is gathered first, and its keys.
  const Cost dropped =
      x * (shape.is_by_token ? 2 : 1) + when(shape.experts > 1, kToken * shape.k * 3 * sizeof(int64_t));
  LinearCosts costs;
  double out = 0;
  double rank = 0;
  bool has_dora = false;
  Peak backward;  // Beside the gradients of x and of `low`.
  for (const Module& layer : layers) {
    const ModuleTerms terms = ModuleTerms::of(job_, layer);
    const double width = real(layer.out);
    const Cost y = matrix(width) * shape.k;
    out += width;
    rank += terms.rank;
    has_dora |= terms.dora;
    // A factor's gradient before it is added, or DoRA's matmuls with A.
    const Cost factors = kOnce * (kFloat + math_.element) * terms.rank * (in + width + terms.rank);
    costs.forward.add(
        when(terms.dora, factors * shape.experts + when(terms.rank > kernels::PackedMatmul::kFewRows,
                                                        block_matmul(shape, in, width, terms.rank, false))));
    backward.add(when(!shape.reads_packed, factors));
    if (!drops_ || terms.rank == 0) continue;
    costs.saved += when(terms.dora, y);
    costs.forward.add(dropped +
                      when(terms.dora, block_matmul(shape, in, width, terms.rank, lies_in_place({layer}))));
    costs.forward.add(when(terms.dora && shape.experts > 1, y));
    backward.add(dropped + factors);
    backward.add(x + factors + when(terms.dora, block_matmul(shape, width, in, terms.rank, false)));
  }
  const bool scales_weights = has_dora && !drops_;
  const bool in_place = lies_in_place(layers) && !has_dora;
  const Cost low = matrix(rank) * shape.k;
  costs.y = matrix(out) * shape.k;
  costs.saves_output = scales_weights && !layers.front().has_bias;
  costs.saved += low + when(scales_weights && !costs.saves_output, costs.y);
  costs.saved_input = when(rank > 0, shape.is_by_token ? matrix(in) : x);
  costs.forward.add(block_matmul(shape, in, out, rank, in_place));
  backward.add(block_matmul(shape, out, in, drops_ ? 0 : rank, in_place));
  backward.add(when(shape.is_by_token, matrix(in)));
  backward.add(
      when(has_dora,
           (kToken * (1 / real(kernels::ColumnDots::kPartRows)) + kOnce * 2 * shape.experts) * kFloat * out));
  costs.backward.add(backward, x + low);
  return costs;
}

LinearCosts LinearModel::fused(const Modules& layers) const {
  return count_fused(
      layers, {.reads_packed = reads_packed(std::numeric_limits<int64_t>::max(), math_.on_cpu, dtype_)});
}

LinearCosts LinearModel::fused_experts(const Modules& layers, double experts, double k,
                                       bool is_by_token) const {
  return count_fused(layers, {experts, k, is_by_token, /*reads_packed=*/true});
}

LinearCosts LinearModel::unfused(const Modules& layers, double k) const {
  const double in = real(layers.front().in);
  const Cost x = matrix(in);
  double out = 0;
  bool saves_input = false;
  bool rescales = false;
  Cost saves;
  Peak ahead;  // The adapters' temporaries.
  Peak back;
  for (const Module& layer : layers) {
    const ModuleTerms terms = ModuleTerms::of(job_, layer);
    const double width = real(layer.out);
    const Cost y = matrix(width);
    out += width;
    const bool is_trained = terms.rank > 0 || terms.ssf || terms.saved;
    if (!is_trained && terms.frozen_count == 0) continue;
    const bool drops = drops_ && terms.rank > 0;
    const bool second_matmul = terms.dora && drops;
    const int rescalings = (terms.frozen_scale ? 1 : 0) + (terms.dora && !drops ? 1 : 0) +
                           (terms.ssf ? 1 : 0) + (terms.saved ? 1 : 0);
    const bool is_chain = (terms.frozen_count > 0 && is_trained) || (terms.ssf && terms.rank > 0);
    saves_input |= terms.rank > 0 || terms.saved;
    rescales |= rescalings > 0;
    saves += kToken * terms.rank * math_.element + when(terms.dora, y) + when(terms.ssf, y);

    const Cost low_rank =
        (kToken + kOnce * (in + width)) * 2 * kFloat * std::max(terms.rank, terms.frozen_rank);
    const Cost both = low_rank + math_.matmul(kToken, in, width) + when(drops, x) + when(second_matmul, y);
    // A trained weight is narrowed, and its gradient is widened again.
    const Cost cast = when(terms.saved && math_.is_narrow(),
                           kOnce * in * width * (math_.element + (math_.widens ? 0 : kFloat)));
    ahead.add(both + cast + when(terms.saved, y));
    ahead.add(when(terms.dora && math_.is_narrow(), low_rank + kOnce * kFloat * in * width));  // Its norms.
    back.add(both + cast + kToken * kFloat * width * (1 / real(kernels::kScaleGradRows)) +
             when(layers.size() > 1 && (is_chain || second_matmul), y) +
             when(is_chain, y * std::min(rescalings, 2)));
  }
  const Cost weight = when(!lies_in_place(layers), kOnce * math_.element * in * out);
  ahead.add(math_.matmul(kToken, in, out));
  back.add(math_.matmul(kToken, in, out));

  LinearCosts costs{.y = matrix(out) * k, .saved = saves * k, .saved_input = when(saves_input, x * k)};
  costs.forward.add(ahead, weight);
  costs.backward.add(back, weight + when(rescales, matrix(out)) + x * k);
  return costs;
}

}  // namespace peftrun
