#include "train/token_costs.hpp"

#include <algorithm>

#include "config/sections/distributed.hpp"
#include "config/sections/model.hpp"
#include "config/sections/train.hpp"
#include "kernels/api/scale_columns.hpp"
#include "kernels/cpu/matmul.hpp"
#include "shard/unit_layout.hpp"
#include "train/attention_costs.hpp"

namespace peftrun {
namespace {

constexpr double kNodeBytes = 4096;  // For each module in a graph: its node, closure and tensors' handles.

Cost when(bool condition, const Cost& cost) { return condition ? cost : Cost(); }

// How the device multiplies matrices, as in ops/product.cpp.
struct Arithmetic {
  double element;
  bool on_cpu;
  bool widens;  // A CPU without the 16-bit type works on float32 copies.

  explicit Arithmetic(const Machine& machine)
      : element(static_cast<double>(c10::elementSize(machine.dtype))),
        on_cpu(!machine.has_gpus),
        widens(on_cpu && is_narrow() &&
               !kernels::cpu_multiplies_narrow(machine.dtype == at::kHalf ? kernels::Type::kFloat16
                                                                          : kernels::Type::kBFloat16)) {}

  bool is_narrow() const { return element < kFloat; }

  // What a matmul among [rows, in], [rows, out] and [out, in] takes beyond those three, whichever is its
  // result. oneDNN repacks only a panel at a time.
  Cost matmul(const Cost& rows, double in, double out) const {
    return when(widens, (rows * (in + out) + kOnce * in * out) * kFloat);
  }
};

// Follows Decoder::block_forward() and its backward pass. The block's input and its output's gradient are the
// sweep's, so they are left out.
class BlockLedger {
 public:
  BlockLedger(const JobShape& job, int64_t layer, const Config& config, const Machine& machine,
              bool shares_prompts)
      : job_(job),
        spec_(job.model.spec),
        math_(machine),
        dtype_(machine.dtype),
        layout_(UnitLayout::of(job.model.units[layer], Storage::from(*config.model, machine.dtype))),
        drops_(job.trains && job.adapter.dropout > 0 && config.train->objective != "dpo"),
        hidden_(matrix(real(spec_.hidden))) {
    const BlockModules block = BlockModules::of(spec_, layer);
    save(kOnce * kNodeBytes * real(std::ssize(block.all())));
    if (layer == 0 && (Module::positions(spec_) || spec_.family->scaled_embedding)) save(hidden_);
    norm(block.attention_norm, hidden_);
    locals_ = hidden_;
    attend(block, spec_.blocks[layer].attention, shares_prompts);
    locals_ += hidden_;
    for (const Module& module : block.attention_out_norm) norm_of_new(module, hidden_);
    if (!spec_.parallel_residual) save(hidden_);  // The sum with the residual.
    norm(block.mlp_norm, hidden_);
    locals_ += hidden_ * (spec_.parallel_residual ? 1 : 2);
    block.router.empty() ? mlp(block.mlps.front(), {}) : experts(block);
    for (const Module& module : block.mlp_out_norm) norm_of_new(module, hidden_);
    if (layer + 1 == spec_.layers) norm_of_new(Module::final_norm(spec_), hidden_);
    forward(hidden_ * 3);
  }

  Cost saved;
  Peak unrecorded;
  Peak recorded;

 private:
  Cost matrix(double width, const Cost& rows = kToken) const { return rows * width * math_.element; }
  void save(const Cost& cost) { saved += cost; }

  // A moment at which `live` is held beside the caller's tensors. In the backward pass, all that was saved so
  // far is still there, and so are the block's output and the residual's gradient.
  void forward(const Cost& live) {
    unrecorded.add(locals_ + live);
    recorded.add(saved + locals_ + live);
  }
  void backward(const Cost& live) { recorded.add(saved + hidden_ * 2 + live); }

  void norm(const Module& module, const Cost& size) {
    const bool is_trained = !job_.change(module).tensors.empty();
    // A trained weight is applied after the kernel, and a trained bias in float32.
    const Cost extra = when(is_trained, size + when(module.has_bias, size * (2 * kFloat / math_.element)));
    forward(size * 2 + extra);
    save(size * (2 * kFloat / math_.element / real(module.out)) + when(is_trained, size));
    backward(size * 2 + extra);
  }
  // Where nothing else keeps the input.
  void norm_of_new(const Module& module, const Cost& size) {
    save(size);
    norm(module, size);
  }

  // `input` is what is live on the way forward beside the locals, x included if it is not one of them.
  // `gradients` is likewise for the way back. Returns the output's size.
  Cost linear(const Modules& layers, const Cost& input, const Cost& gradients = {},
              bool is_input_saved = false) {
    const double in = real(layers.front().in);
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
      const int rescalings = (terms.frozen_gain ? 1 : 0) + (terms.dora && !drops ? 1 : 0) +
                             (terms.ssf ? 1 : 0) + (terms.saved ? 1 : 0);
      const bool is_chain = (terms.frozen_count > 0 && is_trained) || (terms.ssf && terms.rank > 0);
      saves_input |= terms.rank > 0 || terms.saved;
      rescales |= rescalings > 0;
      saves += matrix(terms.rank) + when(terms.dora, y) + when(terms.ssf, y);

      const Cost low_rank =
          (kToken + kOnce * (in + width)) * 2 * kFloat * std::max(terms.rank, terms.frozen_rank);
      const Cost both =
          low_rank + math_.matmul(kToken, in, width) + when(drops, matrix(in)) + when(second_matmul, y);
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
    const bool is_view =
        layers.size() == 1 && format.encoding == WeightEncoding::kDense && format.dense_dtype == dtype_;
    const Cost weight = when(!is_view, kOnce * math_.element * in * out);
    ahead.add(math_.matmul(kToken, in, out));
    back.add(math_.matmul(kToken, in, out));

    unrecorded.add(ahead, locals_ + input + weight + matrix(out));
    save(saves);
    recorded.add(ahead, saved + locals_ + input + weight + matrix(out));
    save(when(saves_input && !is_input_saved, matrix(in)));
    recorded.add(back,
                 saved + hidden_ * 2 + gradients + weight + matrix(out) * (rescales ? 2 : 1) + matrix(in));
    return matrix(out);
  }

  void attend(const BlockModules& block, const AttentionRule& rule, bool shares_prompts) {
    const auto [heads, kv_heads, head_size] = spec_.attention;
    const double queries = real(heads * head_size);
    const double keys = real(kv_heads * head_size);
    const double all = queries + 2 * keys;
    const Cost qkv = linear(block.qkv, {});
    if (spec_.family->qkv_by_head) forward(qkv * 2);
    if (!block.qk_norms.empty()) {
      forward(qkv * 2 + matrix(queries + keys) * 2);
      norm_of_new(block.qk_norms[0], matrix(queries));
      norm_of_new(block.qk_norms[1], matrix(keys));
      backward(qkv * 2 + matrix(queries + keys));
    }

    const int64_t longest = std::max(job_.data.train.longest, job_.data.eval.longest);
    const auto [log_sums, ahead, back] = math_.on_cpu
                                             ? AttentionCosts::on_cpu(spec_.attention, dtype_)
                                             : AttentionCosts::on_gpu(spec_.attention, rule, dtype_, longest);
    const Cost operands = matrix(all + queries, kPlace) + log_sums;
    const Cost unshared = when(shares_prompts, qkv);
    forward(unshared + operands + ahead);
    save(operands);
    backward(operands + back);
    linear(block.attention_out, qkv + matrix(queries, kPlace) + when(shares_prompts, matrix(queries)), {},
           /*is_input_saved=*/!shares_prompts);
  }

  void mlp(const MlpModules& modules, const Cost& beside) {
    const Cost wide = linear(modules.in, beside, beside);
    const Cost inner = matrix(real(modules.out.front().in));
    forward(beside + wide + inner);
    save(wide);
    backward(beside + inner + wide);
    linear(modules.out, beside + inner, beside);
  }

  // The routing cannot be known, so this is the worst: all tokens pick the same experts, with the most
  // adapters.
  void experts(const BlockModules& block) {
    const double picks = real(spec_.experts.per_token);
    linear(block.router, {});
    save(kToken *
         (2 * kFloat * real(spec_.experts.count) + 48 * picks));  // Probabilities; indices and weights.
    const auto parameters = [&](const MlpModules& expert) {
      int64_t count = count_parameters(job_.adapter, expert.out.front().path);
      for (const Module& layer : expert.in) count += count_parameters(job_.adapter, layer.path);
      return count;
    };
    const MlpModules& heaviest = *std::ranges::max_element(block.mlps, {}, parameters);
    // One pick's rows are the linear layer's own to count. The others' wait as inputs or outputs, and on the
    // way back as their gradients.
    for (int64_t pick = 0; pick < spec_.experts.per_token; ++pick) mlp(heaviest, hidden_ * (2 * picks - 1));
    // The mix has the inputs, which an adapter has saved anyway, the outputs, their joined copy and its sum.
    const bool saves_inputs = std::ranges::any_of(
        heaviest.in, [&](const Module& layer) { return ModuleTerms::of(job_, layer).rank > 0; });
    const Cost mixing = locals_ + hidden_ * (2 * picks + 1);
    unrecorded.add(mixing + hidden_ * picks);
    recorded.add(saved + mixing + when(!saves_inputs, hidden_ * picks));
    save(hidden_ * picks);
    backward(hidden_ * picks);
  }

  const JobShape& job_;
  const ModelSpec& spec_;
  Arithmetic math_;
  at::ScalarType dtype_;
  UnitLayout layout_;
  bool drops_;
  Cost hidden_;
  Cost locals_;  // What block_forward() itself holds by now.
};

// Follows Sweep::embed(), score() and backward_head().
void count_tables(const JobShape& job, const Arithmetic& math, TokenCosts& costs) {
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
  const double width = has_rank ? 2 * hidden : hidden;  // See AdaptedHead.
  constexpr double kTargetBytes = 64;                   // Its ids, its three sums, its score and its weight.
  costs.scored_head = kTarget * (element * width + kTargetBytes);
  costs.trained_head =
      costs.scored_head + kTarget * ((element + kFloat) * width + (has_rank ? (element + 1) * hidden : 0));

  const Cost frozen = kOnce * element * slice * hidden;
  const Cost floats = kOnce * kFloat * slice * hidden;
  const Cost rows = frozen + when(is_adapted, kOnce * element * slice * width);
  const Cost matmul = math.matmul(kTarget, width, slice);
  const Cost logits = kTarget * element * slice;
  // AdaptedHead::slice() holds W in float32, and with a rank W + BA, its difference from W, and the two
  // joined.
  const Cost adapting =
      when(is_adapted, rows + floats * (has_rank ? 1 + narrow * 3 + (terms.dora ? 1 : 0) : 1));
  for (Peak* peak : {&costs.scoring_head, &costs.training_head}) {
    peak->add(adapting);
    peak->add(rows + logits + matmul);
  }
  // The product that is added to the float32 sums is widened first.
  costs.training_head.add(rows + logits + matmul +
                          kTarget * width * (element + (math.widens ? 0 : narrow * kFloat)));
  costs.training_head.add(kTarget * kFloat * width * (1 + narrow));
  if (has_rank && job.adapter.dropout > 0)  // Dropout::reference() hashes in int64.
    costs.training_head.add(kTarget * hidden * (element + 4 * sizeof(int64_t)));
  if (!is_adapted) return;

  // The second pass holds a slice's graph and its float32 gradient. slice_gradient() has the logits, the
  // probabilities, and a mask with its float32 copy, or under a cap two more for the derivative.
  const Cost graph = rows + kOnce * kFloat * slice * width + when(terms.dora, floats);
  costs.training_head.add(graph + kOnce * slice * width * (element + narrow * kFloat) + matmul +
                          kTarget * slice * (spec.logit_cap > 0 ? 4 * kFloat : 3 * kFloat + 1));
  // On the way back LoRA negates the gradient, sums two of them, and copies the sum for any new rows.
  // DoRA also multiplies it by the gain, and by the rows.
  costs.training_head.add(graph + kOnce * narrow * slice * width * (element + kFloat) +
                          floats * (terms.dora ? 5 : (has_rank ? 3 : 2)));
}

}  // namespace

TokenCosts TokenCosts::of(const JobShape& job, const Config& config, const Machine& machine,
                          bool shares_prompts) {
  constexpr double kPlaceBytes = 160;  // A PackedBatch's vectors, and their copies as tensors.
  const ModelSpec& spec = job.model.spec;
  const Arithmetic math(machine);
  TokenCosts costs{.hidden = kToken * math.element * real(spec.hidden), .context = kPlace * kPlaceBytes};
  for (const Rope& rope : spec.ropes)
    costs.context += kPlace * 2 * kFloat * real(std::ssize(rope.frequencies));

  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    const BlockLedger block(job, layer, config, machine, shares_prompts);
    Cost saved = block.saved;
    Cost plain;
    if (config.distributed->kernels == KernelChoice::kReference) {
      // An estimate: plain autograd saves float32 copies of about twice as much, every score, and the
      // weights.
      const double length = real(std::max(job.data.train.longest, job.data.eval.longest));
      const Cost scores = kPlace * kFloat * real(spec.attention.heads) * length;
      plain = scores * 3;
      saved = saved * (2 * kFloat / math.element) + scores;
      for (const WeightRows& rows : job.model.units[layer])
        saved += kOnce * math.element * real(rows.count * rows.tensor.columns());
    }
    costs.graphs += saved;
    costs.forward.add(block.unrecorded, plain);
    costs.recomputed.add(block.recorded, plain + saved - block.saved);
    costs.beyond_graph.add(block.recorded, plain - block.saved);
  }
  count_tables(job, math, costs);
  return costs;
}

}  // namespace peftrun
