#include "model/decoder.hpp"

#include <ATen/TensorOperators.h>

#include <cmath>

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

AttachedGroup attach(const Modules& group, const NormStyle& norms, const AdapterLookup& adapters) {
  AttachedGroup attached;
  for (const Module& module : group) {
    const Attachment adapter = adapters(module);
    const std::string bias = module.has_bias ? module.bias() : "";
    if (module.kind == Module::Kind::kNorm) {
      attached.norm = {module.weight(),     bias,        norms.epsilon, module.weight_offset,
                       adapter.norm_weight, adapter.bias};
    } else {
      attached.linears.push_back({module.weight(), bias, adapter.linear, adapter.bias});
    }
  }
  return attached;
}

}  // namespace

Decoder::Decoder(ModelSpec spec, const Compute& compute, const AdapterLookup& adapters)
    : spec_(std::move(spec)),
      compute_(compute),
      final_norm_(attach({Module::final_norm(spec_)}, spec_.norms, adapters).norm) {
  for (const auto& block : spec_.blocks) {
    std::vector<AttachedGroup>& groups = blocks_.emplace_back();
    for (const Modules& group : block->parameters().groups())
      groups.push_back(attach(group, spec_.norms, adapters));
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

Tensor Decoder::enter(const Tensor& embedded, const BatchContext& batch, const WeightSource& weights) const {
  if (const std::optional<Module> learned = Module::positions(spec_))
    return embedded + weights.weight(learned->weight())
                          .dense(compute_)
                          .index_select(0, batch.to_tokens(batch.positions));
  if (!spec_.scales_embedding) return embedded;
  // Rounded to the compute type first, as in transformers.
  return embedded * embedded.new_full({1}, std::sqrt(static_cast<double>(spec_.hidden)));
}

Tensors Decoder::block_forward(int layer, const Tensors& activations, const BatchContext& batch,
                               const WeightSource& weights) const {
  const Tensor& hidden = activations.front();
  Tensors shared(activations.begin() + 1, activations.end());
  const bool is_last = layer + 1 == spec_.layers;
  // The final norm needs its input's values on the way back.
  const auto [update, residual] =
      spec_.block(layer).forward(layer == 0 ? enter(hidden, batch, weights) : hidden,
                                 {blocks_.at(layer), batch, weights, compute_, shared},
                                 batch.recomputing && !is_last ? LinearOutput::kUnread : LinearOutput::kRead);
  if (is_last) return {norm(update, residual, final_norm_, weights, compute_).normed};
  shared.insert(shared.begin(), update + residual);
  return shared;
}

}  // namespace peftrun
