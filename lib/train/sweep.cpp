#include "train/sweep.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace peftrun {

Network::Network(const AdapterSpec& spec, const AdaptedModel& frozen, const ModelSpec& model, uint64_t seed,
                 int parts, const Compute& compute)
    : adapter(spec, frozen, seed, parts, compute.device),
      decoder(model, compute, [this](const Module& module) { return adapter.attachment(module); }) {}

std::vector<int> forward_route(const BaseModel& model) {
  std::vector<int> units;
  units.reserve(2 * model.units.size());
  for (const VocabularySlice& slice : model.embedding) units.push_back(slice.unit);
  for (int layer = 0; layer < model.spec.layers; ++layer) units.push_back(layer);
  for (const VocabularySlice& slice : model.head) units.push_back(slice.unit);
  return units;
}

Sweep::Sweep(const SweepContext& context, const std::vector<PackedBatch>& batches, bool trains)
    : context_(context),
      trains_(trains),
      layers_(static_cast<int>(context.model.spec.layers)),
      networks_{&context.policy} {
  const at::Device device = context.compute.device;
  for (const PackedBatch& batch : batches) {
    const Tensor keys =
        trains ? upload(batch.token_keys.data(), std::ssize(batch.token_keys), at::kLong, device) : Tensor();
    batches_.push_back({.network = &context.policy,
                        .trains = trains,
                        .tokens = TokenList(batch.input_ids, device),
                        .targets = TokenList(batch.label_ids, device),
                        .label_positions = upload(batch.label_positions, device),
                        .context = context.policy.decoder.context(batch.boundaries, batch.positions, keys)});
    if (batch.token_at_place.empty()) continue;
    batches_.back().context.token_at_place = upload(batch.token_at_place, device);
    batches_.back().context.place_of_token = upload(batch.place_of_token, device);
  }
  if (context.reference == nullptr) return;
  networks_.push_back(context.reference);
  for (size_t i = 0; i < batches.size(); ++i) {
    MicroBatch twin = batches_[i];
    twin.network = context.reference;
    twin.trains = false;
    twin.context.token_keys = Tensor();
    batches_.push_back(std::move(twin));
  }
}

void Sweep::offload_inputs(OffloadArena& arena) {
  const int64_t hidden = context_.model.spec.hidden;
  int64_t tokens = 0;
  for (const MicroBatch& batch : batches_) tokens += batch.trains ? batch.tokens.size() : 0;
  if (tokens == 0) return;
  Tensor rest = arena.take(layers_ * tokens * hidden, context_.compute);
  for (MicroBatch& batch : batches_) {
    if (!batch.trains) continue;
    const int64_t count = layers_ * batch.tokens.size() * hidden;
    batch.inputs = BlockInputs(rest.slice(0, 0, count).view({layers_, -1, hidden}));
    rest = rest.slice(0, count);
  }
}

std::vector<VocabularySlice> Sweep::trained_head_slices() const {
  const std::optional<AdaptedHead>& head = context_.policy.adapter.head();
  std::vector<VocabularySlice> slices = context_.model.head;
  std::erase_if(slices, [&](const VocabularySlice& slice) {
    return !head || !head->touches(slice.first_token, slice.tokens);
  });
  return slices;
}

std::vector<int> Sweep::route() const {
  std::vector<int> units = forward_route(context_.model);
  if (!trains_) return units;
  for (const VocabularySlice& slice : trained_head_slices()) units.push_back(slice.unit);
  for (int layer = layers_ - 1; layer >= 0; --layer) units.push_back(layer);
  return units;
}

Tensors Sweep::forward() {
  const at::NoGradGuard no_grad;
  context_.window.plan(route());
  embed();
  for (int layer = 0; layer < layers_; ++layer) forward_block(layer);
  return score();
}

void Sweep::watch_routers() {
  for (MicroBatch& batch : batches_) {
    if (batch.trains)
      batch.context.balance =
          std::make_shared<RouterBalance>(batch.context.sequences, context_.model.spec.experts.count);
  }
}

Tensor Sweep::router_loss(double weight) {
  Tensor sum = at::zeros({1}, context_.compute.options(at::kDouble));
  for (const MicroBatch& batch : batches_) {
    if (batch.trains) sum.add_(batch.context.balance->finish(weight));
  }
  return sum;
}

void Sweep::backward(const Tensors& weights, GradientShards& gradients) {
  const at::NoGradGuard no_grad;
  while (!batches_.empty() && !batches_.back().trains) batches_.pop_back();
  gradients.begin_block(layers_);
  backward_head(weights);
  for (int layer = layers_ - 1; layer >= 0; --layer) backward_block(layer, gradients);
  for (MicroBatch& batch : batches_) {
    if (batch.embedding) std::move(*batch.embedding).backward(batch.flow);
  }
  gradients.end_block(layers_);
}

Tensor Sweep::through(const MicroBatch& batch, std::optional<Graph>& graph, const Tensor& input,
                      const std::function<Tensor(const Tensor&)>& forward) {
  return batch.trains ? graph.emplace(input, forward).output() : forward(input);
}

void Sweep::embed() {
  for (MicroBatch& batch : batches_) {
    batch.flow = at::empty({batch.tokens.size(), context_.model.spec.hidden}, context_.compute.options());
  }
  for (const VocabularySlice& slice : context_.model.embedding) {
    const Lease lease = context_.window.acquire(slice.unit);
    const Tensor table = lease.weights().weight(slice.weight).stored();
    for (const MicroBatch& batch : batches_) batch.tokens.copy_rows(table, slice.first_token, batch.flow);
    for (Network* network : networks_) {
      if (network->adapter.embedding()) network->adapter.embedding()->observe(table, slice.first_token);
    }
  }
  for (MicroBatch& batch : batches_) {
    const std::optional<AdaptedEmbedding>& adapted = batch.network->adapter.embedding();
    if (!adapted) continue;
    batch.flow = through(batch, batch.embedding, batch.flow,
                         [&](const Tensor& rows) { return adapted->forward(rows, batch.tokens.ids()); });
  }
}

Graph Sweep::record_block(int layer, const Tensor& input, const MicroBatch& batch, const Lease& lease) {
  return Graph(input, [&](const Tensor& x) {
    return batch.network->decoder.block_forward(layer, x, batch.context, lease.weights());
  });
}

void Sweep::forward_block(int layer) {
  const Lease lease = context_.window.acquire(layer);
  for (MicroBatch& batch : batches_) {
    if (batch.trains && !context_.memory.recompute) {
      batch.flow = batch.graphs.emplace_back(record_block(layer, batch.flow, batch, lease)).output();
      continue;
    }
    if (batch.trains) batch.inputs.push(batch.flow);
    batch.flow = batch.network->decoder.block_forward(layer, batch.flow, batch.context, lease.weights());
  }
}

Tensors Sweep::score() {
  for (MicroBatch& batch : batches_) {
    Tensor hidden = std::exchange(batch.flow, {}).index_select(0, batch.label_positions);
    if (const std::optional<AdaptedHead>& adapted = batch.network->adapter.head()) {
      const Tensor keys =
          batch.trains ? batch.context.token_keys.index_select(0, batch.label_positions) : Tensor();
      hidden =
          through(batch, batch.head_input, hidden, [&](const Tensor& x) { return adapted->input(x, keys); });
    }
    batch.head.emplace(hidden, batch.targets, context_.model.spec.logit_cap, batch.trains, context_.compute);
  }
  for (const VocabularySlice& slice : context_.model.head) {
    const Lease lease = context_.window.acquire(slice.unit);
    if (batches_.empty()) continue;
    const Tensor frozen = lease.weights().weight(slice.weight).dense(context_.compute);
    for (const Network* network : networks_) {
      const std::optional<AdaptedHead>& adapted = network->adapter.head();
      const bool is_changed = adapted && adapted->touches(slice.first_token, slice.tokens);
      const Tensor rows = is_changed ? adapted->slice(frozen, slice.first_token) : frozen;
      for (MicroBatch& batch : batches_) {
        if (batch.network == network) batch.head->add_slice(rows, slice.first_token);
      }
    }
  }
  Tensors scores;
  scores.reserve(batches_.size());
  for (const MicroBatch& batch : batches_) scores.push_back(batch.head->log_probabilities());
  return scores;
}

void Sweep::backward_head(const Tensors& weights) {
  for (const VocabularySlice& slice : trained_head_slices()) {
    const Lease lease = context_.window.acquire(slice.unit);
    if (batches_.empty()) continue;
    Graph graph(lease.weights().weight(slice.weight).dense(context_.compute), [&](const Tensor& frozen) {
      return context_.policy.adapter.head()->slice(frozen, slice.first_token);
    });
    const Tensor rows = graph.output();
    const Tensor rows_grad = at::zeros(rows.sizes(), context_.compute.options(at::kFloat));
    for (size_t i = 0; i < batches_.size(); ++i)
      rows_grad.add_(batches_[i].head->slice_gradient(rows, slice.first_token, weights[i]));
    std::move(graph).backward(rows_grad.to(rows.scalar_type()));
  }
  for (size_t i = 0; i < batches_.size(); ++i) {
    MicroBatch& batch = batches_[i];
    Tensor target_grads = batch.head->gradient().mul_(weights[i]).to(context_.compute.dtype);
    batch.head.reset();
    if (batch.head_input) target_grads = std::move(*batch.head_input).backward(target_grads);
    batch.flow = target_grads.new_zeros({batch.tokens.size(), target_grads.size(1)})
                     .index_copy_(0, batch.label_positions, target_grads);
  }
}

void Sweep::backward_block(int layer, GradientShards& gradients) {
  const Lease lease = context_.window.acquire(layer);
  gradients.begin_block(layer);
  for (MicroBatch& batch : batches_) {
    if (context_.memory.recompute) {
      batch.context.recomputing = true;
      batch.graphs.push_back(record_block(layer, batch.inputs.pop(), batch, lease));
    }
    batch.flow = std::move(batch.graphs.back()).backward(batch.flow);
    batch.graphs.pop_back();
  }
  gradients.end_block(layer);
}

}  // namespace peftrun
