#include "planner/block_ledger.hpp"

#include <algorithm>

#include "kernels/api/scale_columns.hpp"
#include "ops/recurrent/convolution.hpp"
#include "planner/attention_costs.hpp"

namespace peftrun {

BlockLedger::BlockLedger(const JobShape& job, int64_t layer, const MemorySettings& settings,
                         const Machine& machine, bool shares_prompts)
    : job_(job),
      math_(machine),
      dtype_(machine.dtype),
      layout_(UnitLayout::of(job.model.units[layer], settings.storage(machine.dtype))),
      drops_(job.trains && job.adapter.dropout > 0 && !job.needs.no_dropout),
      shares_prompts_(shares_prompts),
      uses_references_(settings.kernels == KernelChoice::kReference),
      hidden_(matrix(job.model.spec.hidden)) {
  constexpr double kNodeBytes = 4096;  // For each module in a graph: its node, closure and tensors' handles.
  const ModelSpec& spec = job.model.spec;
  const Block& block = spec.block(layer);
  save(kOnce * kNodeBytes * real(std::ssize(block.modules())));
  if (layer == 0 && (Module::positions(spec) || spec.embedding_scale != 1 || spec.norms_embedding))
    save(hidden_);
  block.count_memory(*this);
  if (layer + 1 == spec.layers) norm_of_new(Module::final_norm(spec), hidden_);
  forward(hidden_ * 3);
}

void BlockLedger::forward(const Cost& live) {
  unrecorded.add(locals_ + live);
  recorded.add(saved + locals_ + live);
}

// All that was saved so far is still there, and so are the block's output and the residual's gradient.
void BlockLedger::backward(const Cost& live) { recorded.add(saved + hidden_ * 2 + live); }

void BlockLedger::norm(const Module& module, const Cost& size) {
  const bool is_trained = !job_.change(module).tensors.empty();
  // A trained weight is applied after the kernel, and a trained bias in float32.
  const Cost extra = when(is_trained, size + when(module.has_bias, size * (2 * kFloat / math_.element)));
  forward(size * 2 + extra);
  save(size * (2 * kFloat / math_.element / real(module.out)) + when(is_trained, size));
  backward(size * 2 + extra);
}

Cost BlockLedger::linear(const Modules& layers, const Cost& live, bool is_input_saved) {
  return count_linear(layers, 1, live, {}, is_input_saved);
}

// The routing cannot be known, so this is the worst: all tokens choose the same experts, with the most
// adapters.
Cost BlockLedger::grouped_linear(std::span<const Modules* const> by_expert, int64_t k, const Cost& live,
                                 const Cost& beside) {
  const Modules* heaviest = *std::ranges::max_element(by_expert, {}, [&](const Modules* layers) {
    int64_t count = 0;
    for (const Module& layer : *layers) count += count_parameters(job_.adapter, layer.path);
    return count;
  });
  return count_linear(*heaviest, real(k), live + beside, beside, /*is_input_saved=*/false);
}

Cost BlockLedger::count_linear(const Modules& layers, double k, const Cost& live, const Cost& gradients,
                               bool is_input_saved) {
  const double in = real(layers.front().in);
  const Cost x = matrix(layers.front().in);
  double out = 0;
  bool saves_input = false;
  bool rescales = false;
  Cost saves;
  Peak ahead;  // The adapters' temporaries.
  Peak back;
  for (const Module& layer : layers) {
    const ModuleTerms terms = ModuleTerms::of(job_, layer);
    const double width = real(layer.out);
    const Cost y = matrix(layer.out);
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
  const WeightFormat& format = layout_.slots.at(layers.front().weight()).format;
  const bool is_view = layers.size() == 1 && format.is_dense() && format.dense_dtype == dtype_;
  const Cost weight = when(!is_view, kOnce * math_.element * in * out);
  ahead.add(math_.matmul(kToken, in, out));
  back.add(math_.matmul(kToken, in, out));

  const Cost y = kToken * out * math_.element;
  unrecorded.add(ahead, locals_ + live + weight + y * k);
  save(saves * k);
  recorded.add(ahead, saved + locals_ + live + weight + y * k);
  save(when(saves_input && !is_input_saved, x * k));
  recorded.add(back, saved + hidden_ * 2 + gradients + weight + y * (rescales ? k + 1 : k) + x * k);
  return y * k;
}

MemoryLedger::Attended BlockLedger::attention(const AttentionShape& shape, const AttentionRule& rule,
                                              const Cost& qkv) {
  attention_shape = shape;
  const int64_t longest = std::max(job_.data.train.longest, job_.data.eval.longest);
  const auto [log_sums, ahead, back] = math_.on_cpu ? AttentionCosts::on_cpu(shape, dtype_)
                                                    : AttentionCosts::on_gpu(shape, rule, dtype_, longest);
  const Cost by_head = kPlace * real(shape.head_size) * math_.element;
  const Cost output = by_head * real(shape.heads);
  const Cost operands = output * 2 + by_head * real(2 * shape.kv_heads) + log_sums;
  forward(when(shares_prompts_, qkv) + operands + ahead);
  save(operands);
  backward(operands + back);
  return {output + when(shares_prompts_, matrix(shape.heads * shape.head_size)), !shares_prompts_};
}

void BlockLedger::convolved_delta_rule(const DeltaShape& shape, const Cost& ahead, const Cost& back) {
  constexpr double kGateTensors = 6;  // That lead to the decay and beta.
  const Cost qkv = kPlace * real(shape.qkv_width()) * math_.element;
  const Cost output = kPlace * real(shape.value_width()) * math_.element;
  const Cost filter = kOnce * kFloat * real(kConvolutionTaps * shape.qkv_width());
  const Cost gates = kPlace * kFloat * kGateTensors * real(shape.value_heads);
  // The reference keeps two states for each token, which TokenCosts doubles to.
  const Cost states = kPlace * real(shape.value_heads * shape.state_size()) *
                      (uses_references_ ? math_.element : kFloat / real(kernels::kDeltaChunk));
  const auto scratch = [&](int64_t floats) { return when(!math_.on_cpu, kPlace * kFloat * real(floats)); };

  forward(ahead + gates + qkv * 2 + filter * 2);
  save(qkv + filter);
  backward(back + gates + qkv * 2);
  forward(ahead + gates + qkv + states + output + scratch(shape.scratch()));
  save(gates + qkv + states);
  backward(back + output + qkv + scratch(shape.backward_scratch()));
}

}  // namespace peftrun
