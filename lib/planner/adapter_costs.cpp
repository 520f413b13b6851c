#include "planner/adapter_costs.hpp"

#include <algorithm>
#include <array>

#include "adapter/peft/expert_layouts.hpp"
#include "core/units.hpp"
#include "model/cost/cost.hpp"

namespace peftrun {
namespace {

// The float32 copies of W that are held at once. W + BA is one, its rescaling or its squares another.
// In Adapter::measure_base():
double copies_to_attach(const ModuleTerms& terms) {
  if (terms.frozen_dora) return terms.frozen_count > 1 ? 4 : 3;
  if (terms.dora) return terms.frozen_count > 0 ? 3 : 2;
  return terms.frozen_count > 0 ? 1 : 0;
}

// In Combiner::add_block(), where `any_dora` makes the result a DoRA:
double copies_to_combine(const ModuleTerms& terms, bool any_dora) {
  const double frozen = terms.frozen_count > 0 ? 1 : 0;
  if (terms.dora) return 3 + frozen;
  return any_dora || terms.frozen_scale ? 3 : 1 + frozen;
}

void count_gradients(const JobShape& job, const Modules& modules, AdapterCosts& costs) {
  std::vector<double> by_layer(job.model.spec.layers + 1);
  for (const Module& module : modules)
    by_layer[module.layer] += kFloat * real(count_parameters(job.adapter, module.path));
  costs.vocabulary_block = by_layer.back();
  std::array<double, 2> buffers{};  // See GradientShards.
  for (size_t layer = 0; layer + 1 < by_layer.size(); ++layer)
    buffers.at(layer % 2) = std::max(buffers.at(layer % 2), by_layer[layer]);
  costs.largest_block = std::max(buffers[0], buffers[1]);
  costs.gradient_buffers = buffers[0] + buffers[1] + costs.vocabulary_block;
}

// Follows Combiner and stage_adapter(). The trained tensors are written from where they lie.
void count_saving(const JobShape& job, const Modules& modules, AdapterCosts& costs) {
  bool is_chain = false;
  bool any_dora = false;
  double rank = 0;
  for (const Module& module : modules) {
    if (module.kind != Module::Kind::kLinear) continue;
    const ModuleTerms terms = ModuleTerms::of(job, module);
    is_chain |= terms.frozen_count > 0;
    any_dora |= terms.dora || terms.frozen_dora;
    rank = std::max(rank, terms.rank + terms.frozen_rank);
  }
  const auto is_rows = [](const LazyChange& change) { return change.has_only(Role::kRows); };
  const bool fuses_experts = needs_fused_experts(job.adapter, job.model.spec);
  double temporaries = 0;
  for (const Module& module : modules) {
    const ModuleTerms terms = ModuleTerms::of(job, module);
    const LazyChange& trained = job.change(module);
    const double whole = kFloat * real(c10::multiply_integers(module.weight_shape()));
    const bool is_linear = module.kind == Module::Kind::kLinear;
    const bool has_terms =
        !std::ranges::all_of(job.frozen.terms(module), is_rows) ||
        ((is_chain || terms.frozen_count > 0) && !trained.tensors.empty() && !is_rows(trained));
    const bool is_rebuilt =
        !terms.saved &&
        (job.frozen.is_replaced(job.frozen.sources().weight_name(module)) || (!is_linear && has_terms));
    if (is_rebuilt || (terms.saved && is_stored_transposed(Role::kSaved, module, job.model.spec)))
      costs.writing += whole;
    // isfinite() takes a copy and three masks. An embedding that is rebuilt passes through two copies.
    double largest = is_rebuilt ? whole : 0;
    for (const auto& [role, tensor] : trained.tensors)
      largest = std::max(largest, kFloat * real(c10::multiply_integers(tensor.shape)));
    const bool is_scaled = is_rebuilt && (terms.dora || terms.frozen_dora);
    temporaries = std::max(temporaries, largest * (is_scaled ? 2.5 : 1.75));
    if (fuses_experts && module.part == Module::Part::kExpert) {
      // They are joined and stacked, and the check is of a whole stack.
      const double pair = kFloat * (terms.rank + terms.frozen_rank) * real(module.in + module.out);
      costs.writing += 2 * pair;
      temporaries = std::max(temporaries, 2 * 1.75 * pair * real(job.model.spec.experts));
    }
    if (!is_chain || !is_linear || terms.saved || is_rebuilt) continue;
    // The factors are scaled, divided by the row scale and joined, and those copies leave holes among the
    // kept ones.
    const double factors = kFloat * rank * real(module.in + module.out);
    costs.combining = std::max(costs.combining, whole * copies_to_combine(terms, any_dora) + 4 * factors);
    if (terms.rank + terms.frozen_rank > 0) costs.combined += factors;
  }
  costs.writing += temporaries;
}

}  // namespace

AdapterCosts AdapterCosts::of(const JobShape& job, const MemorySettings& settings, const Machine& machine) {
  const ModelSpec& spec = job.model.spec;
  const Modules modules = all_modules(spec);
  const bool has_reference = job.trains && job.needs.reference;
  const bool copies_adapter = has_reference && !job.adapter.is_new;
  const double narrow = machine.dtype == at::kFloat ? 0 : 2;
  AdapterCosts costs{.trained = kFloat * real(count_parameters(job.adapter)),
                     .copies = copies_adapter ? 2 : 1};
  double largest_linear = 0;
  for (const Module& module : modules) {
    const ModuleTerms terms = ModuleTerms::of(job, module);
    const double weights = real(c10::multiply_integers(module.weight_shape()));
    // A new adapter's reference has only the blocks' modules that are trained in full.
    if (copies_adapter || (has_reference && terms.saved && !module.spans_vocabulary()))
      costs.reference += kFloat * real(count_parameters(job.adapter, module.path));
    if (module.spans_vocabulary() && terms.saved && job.new_tokens > 0) costs.embeddings += kFloat * weights;
    if (module.kind != Module::Kind::kLinear) continue;
    const double sides = real(module.in + module.out);
    // |W|² twice, three results of kernels::DoraScales, and with dropout g - 1 in two types.
    if (terms.dora) costs.dora_rows += kFloat * (job.adapter.dropout > 0 ? 6.5 : 5) * real(module.out);
    costs.frozen += kFloat * (terms.frozen_rank * sides + (terms.frozen_scale ? real(module.out) : 0));
    // With only W in float32, the peak is while it is widened.
    if (const double copies = copies_to_attach(terms); copies > 0)
      costs.attaching = std::max(costs.attaching, weights * std::max(kFloat * copies, kFloat + narrow));
    largest_linear = std::max(largest_linear, weights);
  }
  if (job.adapter.init == AdapterInit::kPissa) costs.mask = costs.trained / kFloat;
  costs.initializing = InitCosts::of(job, settings, machine);
  count_gradients(job, modules, costs);
  if (machine.ranks == 1) costs.gradient_buffers = 0;
  if (job.trains) count_saving(job, modules, costs);

  // A slab as it is stored, and at worst int8's three working copies, or a transposed one's. Nested scales
  // take about six float32 copies of one for each 64 weights.
  constexpr double kSlabElements = 2 * kMiB;
  const double slice = real(job.model.head.front().tokens * spec.hidden);
  const bool transposes = spec.family->transposed || spec.family->transposed_experts;  // It is read whole.
  costs.loading = 4 * kFloat * std::min(kSlabElements, std::max(largest_linear, slice)) +
                  largest_linear * (3.0 / 8 + (transposes ? kFloat : 0));
  // A merge streams small slabs, but holds a weight whole to quantize it, and twice to transpose it.
  constexpr double kMergeSlabs = 8 * kMiB;
  const bool is_quantized = settings.quantization != Quantization::kNone;
  costs.merging = kMergeSlabs + (is_quantized ? costs.loading + (kFloat + 1) * largest_linear : 0) +
                  (spec.quantized && !is_quantized ? costs.loading : 0) +
                  (transposes ? 2 * kFloat * largest_linear : 0);
  return costs;
}

}  // namespace peftrun
