#include "planner/block_ledger.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/attention/latent_attention.hpp"
#include "planner/attention_costs.hpp"

namespace peftrun {

BlockLedger::BlockLedger(const JobShape& job, int64_t layer, const MemorySettings& settings,
                         const Machine& machine, bool shares_prompts)
    : job_(job),
      math_(machine),
      dtype_(machine.dtype),
      linears_(job, layer, settings, machine),
      shares_prompts_(shares_prompts),
      uses_references_(settings.kernels == KernelChoice::kReference),
      pads_latent_heads_(!math_.on_cpu || settings.kernels != KernelChoice::kFast),
      hidden_(matrix(job.model.spec.residual_width())) {
  constexpr double kNodeBytes = 4096;  // For each module in a graph: its node, closure and tensors' handles.
  const ModelSpec& spec = job.model.spec;
  const Block& block = spec.block(layer);
  save(kOnce * kNodeBytes * real(std::ssize(block.modules())));
  if (layer == 0 &&
      (Module::positions(spec) || spec.embedding_scale != 1 || spec.norms_embedding || spec.streams > 1))
    save(hidden_);
  if (layer == 0 && settings.has_neftune) {
    save(hidden_);
    forward(hidden_ * 3);  // The noise, and the hash's temporaries.
  }
  block.count_memory(*this);
  if (layer + 1 == spec.layers && spec.has_final_norm()) norm_of_new(Module::final_norm(spec), hidden_);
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

Cost BlockLedger::linear(const Modules& layers, const Cost& live, bool is_input_saved, bool is_output_saved) {
  const bool is_fused = fuses(std::array{&layers});
  if (is_fused) {
    kept_weights += linears_.kept_bytes(layers);
  } else {
    unfused.insert(&layers);
  }
  return count_linear(is_fused ? linears_.fused(layers) : linears_.unfused(layers, 1), live, {},
                      is_input_saved, is_output_saved);
}

// The routing cannot be known, so this is the worst: all tokens choose the same experts, with the most
// adapters.
Cost BlockLedger::expert_linear(const ExpertCall& call, const Cost& live, const Cost& beside) {
  if (!std::exchange(has_reached_experts_, true)) {
    saved_before_experts = saved;
    held_at_experts = locals_;
  }
  const Modules& heaviest = **std::ranges::max_element(call.by_expert, {}, [&](const Modules* layers) {
    int64_t count = 0;
    for (const Module& layer : *layers) count += count_parameters(job_.adapter, layer.path);
    return count;
  });
  const auto fuses_alone = [&](const Modules* layers) { return fuses(std::array{layers}); };
  LinearCosts costs;
  if (call.way == ExpertCall::Way::kFused) {
    costs =
        linears_.fused_experts(heaviest, real(std::ssize(call.by_expert)), real(call.rows), call.is_first);
  } else if (call.way == ExpertCall::Way::kInTurn && std::ranges::all_of(call.by_expert, fuses_alone)) {
    costs = linears_.fused(heaviest);
  } else {
    costs = linears_.unfused(heaviest, real(call.rows));
    unfused.insert(call.by_expert.begin(), call.by_expert.end());
  }
  // Experts that take turns are saved as a joined copy.
  return count_linear(costs, live + beside, beside, /*is_input_saved=*/false,
                      call.is_first || call.way != ExpertCall::Way::kInTurn);
}

Cost BlockLedger::count_linear(const LinearCosts& costs, const Cost& live, const Cost& gradients,
                               bool is_input_saved, bool is_output_saved) {
  unrecorded.add(costs.forward, locals_ + live + costs.y + costs.saved);
  save(costs.saved);
  recorded.add(costs.forward, saved + locals_ + live + costs.y);
  save(when(!is_input_saved, costs.saved_input));
  recorded.add(costs.backward, saved + when(costs.saves_output, costs.y) + hidden_ * 2 + gradients + costs.y);
  save(when(costs.saves_output && !is_output_saved, costs.y));
  return costs.y;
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

MemoryLedger::Attended BlockLedger::latent_attention(const LatentShape& shape, const Cost& projected) {
  attention_shape = shape.padded();
  const auto [kept, ahead, back] = pads_latent_heads_ ? LatentCosts::padded(shape, dtype_, math_.on_cpu)
                                                      : LatentCosts::on_cpu(shape, dtype_);
  const int64_t width = shape.heads * shape.value_size;
  forward(when(shares_prompts_, projected) + kept + ahead);
  save(kept);
  backward(back);
  return {by_place(width) + when(shares_prompts_, matrix(width)),
          !shares_prompts_ && (!pads_latent_heads_ || shape.value_size == attention_shape.head_size)};
}

}  // namespace peftrun
