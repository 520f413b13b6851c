#pragma once

#include <optional>
#include <vector>

#include "adapter/adapter.hpp"
#include "data/batching/packing.hpp"
#include "model/base_model.hpp"
#include "model/decoder.hpp"
#include "ops/autograd.hpp"
#include "ops/sliced_head.hpp"
#include "shard/gather_window.hpp"
#include "train/block_inputs.hpp"
#include "train/gradient_shards.hpp"
#include "train/memory_plan.hpp"

namespace peftrun {

// An adapter, and the decoder that it is attached to. Several can run over one base.
struct Network {
  Network(const AdapterSpec& spec, const AdaptedModel& frozen, const ModelSpec& model, uint64_t seed,
          int parts, const Compute& compute);

  Adapter adapter;
  Decoder decoder;
};

// What a sweep runs on. All must outlive it.
struct SweepContext {
  const BaseModel& model;
  Network& policy;
  Network* reference;  // DPO's, or null.
  GatherWindow& window;
  Compute compute;
  MemoryPlan memory;
};

// The units in the order of a forward pass.
std::vector<int> forward_route(const BaseModel& model);

// One pass of some micro-batches forward through the units, and back if it trains. Each unit is leased once
// each way, and all micro-batches go through it. With no micro-batch it still takes part in every collective.
// A reference goes forward under the same leases, so it adds no gathers.
class Sweep {
 public:
  Sweep(const SweepContext& context, const std::vector<PackedBatch>& batches, bool trains);

  // Has the inputs that recomputation starts from wait in the arena. Call it before forward().
  void offload_inputs(OffloadArena& arena);

  // Each micro-batch's targets' log-probabilities, float32 [targets]: under the policy, and then likewise
  // under any reference.
  Tensors forward();

  // The policy's RouterBalance, summed over the micro-batches. Call the first before forward(), and the
  // second between that and backward(), which then adds the gradient of `weight` times the result.
  void watch_routers();
  Tensor router_loss(double weight);

  // Adds the gradient of the weighted sum of the policy's. Each micro-batch has its weights, float32
  // [targets, 1].
  void backward(const Tensors& weights, GradientShards& gradients);

 private:
  struct MicroBatch {
    Network* network;
    bool trains;
    TokenList tokens;
    TokenList targets;
    Tensor label_positions;
    BatchContext context;
    BlockInputs inputs;         // With recomputation,
    std::vector<Graph> graphs;  // or else each block's graph.
    Tensor flow;                // [tokens, hidden]: the hidden states, and on the way back their gradient.
    std::optional<Graph> embedding;  // These two exist where their table is trained.
    std::optional<Graph> head_input;
    std::optional<SlicedHead> head;
  };

  std::vector<int> route() const;
  // Applies `forward`, and keeps its graph if the micro-batch trains.
  static Tensor through(const MicroBatch& batch, std::optional<Graph>& graph, const Tensor& input,
                        const std::function<Tensor(const Tensor&)>& forward);
  void embed();
  void forward_block(int layer);
  Tensors score();
  std::vector<VocabularySlice> trained_head_slices() const;
  void backward_head(const Tensors& weights);
  void backward_block(int layer, GradientShards& gradients);
  static Graph record_block(int layer, const Tensor& input, const MicroBatch& batch, const Lease& lease);

  SweepContext context_;
  bool trains_;
  int layers_;
  std::vector<Network*> networks_;
  std::vector<MicroBatch> batches_;  // The policy's, then on the way forward the reference's.
};

}  // namespace peftrun
