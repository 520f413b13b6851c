#pragma once

#include <functional>
#include <optional>
#include <span>

#include "data/batching/packing.hpp"
#include "device/compute.hpp"
#include "engine/decoding/sample_request.hpp"

namespace peftrun {

// What the forward pass made of one micro-batch. Both tensors are float32 [labels].
struct MicroBatchOutput {
  const PackedBatch& batch;
  Tensor log_probs;
  Tensor reference_log_probs;  // Under the reference model; undefined unless they were asked for.
};

// The model, as an objective sees it: it runs examples over all ranks, and when training also backpropagates.
// Every rank must make the same calls.
class Engine {
 public:
  // A loss in place of a LossFunction: each label's divergence from the teacher, as DivergenceRule defines
  // it.
  struct Divergence {
    double beta = 1;
    Tensor sums;  // Float64 [2]. This rank's divergences are added to it, and the student's entropies.
  };

  struct Request {
    const Dataset& dataset;
    std::span<const int64_t> examples;
    bool with_reference = false;
    double normalizer = 1;   // What the summed loss is divided by.
    double temperature = 1;  // What the logits are divided by.
    // Empty, or a number for each of `examples`. Neighbours with the same one have the same prompt, which is
    // then computed once where they meet in a micro-batch.
    std::span<const int64_t> groups;
    std::optional<Divergence> divergence;
  };

  // Called for each of this rank's micro-batches. Returns the derivative of the summed loss by each of
  // `log_probs`.
  using LossFunction = std::function<Tensor(const MicroBatchOutput&)>;

  struct Work {
    Request request;
    LossFunction loss;
  };

  virtual ~Engine() = default;

  virtual void run(const Request& request, const LossFunction& loss) = 0;
  // Without a gradient or dropout, also while training. What `read` returns is not used.
  virtual void run_forward(const Request& request, const LossFunction& read) = 0;
  // Group after group. All ranks get them all.
  virtual std::vector<SampledAnswer> sample(const SampleRequest& request) = 0;
  // Sums over the ranks, in place.
  virtual void all_reduce(const Tensor& values) = 0;

  virtual at::Device device() const = 0;
  virtual bool has_reference() const = 0;
  // From 0. Unset while evaluating.
  virtual std::optional<int64_t> step() const = 0;
  // Whether it adds the routers' loss, so that an example has a gradient even where its derivatives are zero.
  virtual bool adds_own_loss() const = 0;
};

}  // namespace peftrun
