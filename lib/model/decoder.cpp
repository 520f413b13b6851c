#include "model/decoder.hpp"

#include <ATen/TensorOperators.h>

#include "ops/dropout.hpp"

namespace peftrun {
namespace {

// longrope's factors follow each example's own length, so what it is packed with changes nothing.
Tensor frequencies_of(const Rope& rope, const std::vector<int32_t>& boundaries,
                      const std::vector<int64_t>& positions, at::Device device) {
  Tensor frequencies = upload(rope.frequencies, device);
  if (rope.long_frequencies.empty()) return frequencies;
  std::vector<uint8_t> is_long;
  for (size_t i = 1; i < boundaries.size(); ++i)
    is_long.resize(boundaries[i], positions[boundaries[i] - 1] >= rope.short_length ? 1 : 0);
  return upload(rope.long_frequencies, device).where(upload(is_long, device).unsqueeze(1) != 0, frequencies);
}

AttachedGroup attach(const Modules& group, const AdapterLookup& adapters) {
  AttachedGroup attached;
  std::vector<LinearLayer> linears;
  for (const Module& module : group) {
    const Attachment adapter = adapters(module);
    const std::string bias = module.has_bias ? module.bias() : "";
    if (module.kind == Module::Kind::kTensor) {
      attached.tensor = module.weight();
    } else if (module.kind == Module::Kind::kNorm) {
      attached.norm = {
          module.weight(),     bias,         module.subtracts_mean, module.epsilon, module.weight_offset,
          adapter.norm_weight, adapter.bias, module.norm_groups};
    } else {
      linears.push_back({module.weight(), bias, adapter.linear, adapter.bias});
    }
  }
  attached.projection = Projection(std::move(linears));
  return attached;
}

}  // namespace

Decoder::Decoder(ModelSpec spec, const Compute& compute, const AdapterLookup& adapters)
    : spec_(std::move(spec)), compute_(compute) {
  if (spec_.has_final_norm()) final_norm_ = attach({Module::final_norm(spec_)}, adapters).norm;
  for (const auto& block : spec_.blocks) {
    std::vector<AttachedGroup>& groups = blocks_.emplace_back();
    for (const Modules& group : block->parameters().groups()) groups.push_back(attach(group, adapters));
  }
}

BatchContext Decoder::context(const std::vector<int32_t>& boundaries,
                              const std::vector<int64_t>& positions) const {
  BatchContext batch{.sequences = Sequences::from_boundaries(boundaries, compute_.device),
                     .positions = upload(positions, compute_.device)};
  for (const Rope& rope : spec_.ropes) {
    batch.rotary.push_back(RotaryTable::at_positions(
        batch.positions, frequencies_of(rope, boundaries, positions, compute_.device), rope.amplitude));
  }
  return batch;
}

void Decoder::keep_weights(int layer, const WeightSource& weights, DenseWeights& store) const {
  const std::vector<Modules>& groups = spec_.block(layer).parameters().groups();
  for (size_t i = 0; i < groups.size(); ++i) {
    const Module& first = groups[i].front();
    if (first.kind == Module::Kind::kLinear && first.part != Module::Part::kExpert && !first.keep_float32 &&
        weights.holds(first.weight()))
      blocks_.at(layer)[i].projection.keep_weights(weights, store, compute_);
  }
}

Tensor Decoder::enter(const Tensor& embedded, const BatchContext& batch, const WeightSource& weights) const {
  const auto noisy = [&](const Tensor& x) {
    return batch.noise_bounds.defined() ? add_uniform_noise(x, batch.token_keys, batch.noise_bounds) : x;
  };
  if (const std::optional<Module> learned = Module::positions(spec_))
    return noisy(embedded) + weights.weight(learned->weight())
                                 .dense(compute_)
                                 .index_select(0, batch.to_tokens(batch.positions));
  if (spec_.norms_embedding)
    return noisy(norm(embedded, {}, {.epsilon = spec_.norms.epsilon}, weights, compute_).normed);
  if (spec_.embedding_scale == 1) return noisy(embedded);
  // Rounded to the compute type first, as in transformers.
  const Tensor scale = embedded.new_full({1}, spec_.embedding_scale);
  return spec_.scales_after_embedding ? noisy(embedded) * scale : noisy(embedded * scale);
}

Tensor Decoder::block_input(int layer, const Tensor& hidden, const BatchContext& batch,
                            const WeightSource& weights) const {
  if (layer > 0) return hidden;
  const Tensor embedded = enter(hidden, batch, weights);
  return spec_.streams == 1 ? embedded : embedded.repeat({1, spec_.streams});
}

Tensors Decoder::block_forward(int layer, const Tensors& activations, const BatchContext& batch,
                               const WeightSource& weights) const {
  Tensors shared(activations.begin() + 1, activations.end());
  const BlockCall call = block_call(layer, batch, weights, shared);
  const LinearOutput output = is_output_read(layer, batch) ? LinearOutput::kRead : LinearOutput::kUnread;
  return block_output(
      layer,
      spec_.block(layer).forward(block_input(layer, activations.front(), batch, weights), call, output),
      call);
}

Tensors Decoder::block_output(int layer, const Block::Output& output, const BlockCall& call) const {
  if (layer + 1 == spec_.layers) {
    // lm_head is linear, so scaling its input scales the logits.
    const Tensor normed =
        spec_.has_final_norm()
            ? norm(output.update, output.residual, final_norm_, call.weights, compute_).normed
            : output.sum();
    return {spec_.logit_scale == 1 ? normed : normed * spec_.logit_scale};
  }
  Tensors activations{output.sum()};
  activations.insert(activations.end(), call.shared.begin(), call.shared.end());
  return activations;
}

// The final norm needs its input's values on the way back.
bool Decoder::is_output_read(int layer, const BatchContext& batch) const {
  return !batch.recomputing || layer + 1 == spec_.layers;
}

}  // namespace peftrun
