#pragma once

#include <functional>

#include "device/compute.hpp"

// What the ops ask of an adapter.
namespace peftrun {

struct RowUpdate;

struct AdapterInput {
  Tensor x;           // [tokens, in]
  Tensor weight;      // [out, in]: the frozen W, in the compute type or float32. It must not be kept.
  Tensor token_keys;  // For dropout; undefined in evaluation.
  bool for_backward = false;
  // Set by a chain of adapters for its later terms: what the frozen ones do to W. It outlives the graph.
  const RowUpdate* frozen = nullptr;
};

struct AdapterGradients {
  Tensor y_grad;     // [tokens, out], read only.
  Tensor weight;     // W again.
  Tensor base_grad;  // [tokens, out]: the gradient of x Wᵀ. It is y_grad itself unless the adapter rescales
                     // the base.
  Tensor x_grad;     // [tokens, in]: the adapter adds what reaches x other than through x Wᵀ.
};

// LoRA's or DoRA's tensors and settings; adapter/lora.hpp has the formulas.
struct LowRank {
  Tensor a;             // [rank, in]: these three are float32 leaves.
  Tensor b;             // [out, rank]
  Tensor magnitude;     // [out], for DoRA.
  Tensor base_squares;  // |W_i|², likewise.
  double scale = 1;
  float dropout = 0;
  uint64_t dropout_key = 0;
  int64_t version = 0;  // It grows whenever the leaves' values change.

  bool is_dora() const { return magnitude.defined(); }
};

// What an adapter does to one linear layer, inside that layer's autograd node. The bias is added afterwards.
// Matrices of width `out` may be some columns of a wider one.
class LinearAdapter {
 public:
  // Adds to the gradients of the adapter's own parameters, too.
  using Backward = std::function<void(const AdapterGradients&)>;

  virtual ~LinearAdapter() = default;

  // Null unless it is one LoRA or DoRA and nothing else, which a FusedLinear can apply in its place.
  virtual const LowRank* low_rank() const { return nullptr; }

  // If not, AdapterInput::weight may be undefined.
  virtual bool reads_weight() const { return false; }

  // If so, its backward pass fills base_grad.
  virtual bool rescales_base(const AdapterInput& input) const = 0;

  // Turns y from x Wᵀ into the adapted output, in place.
  virtual Backward forward(const AdapterInput& input, const Tensor& y) = 0;

  // The same in plain, differentiable ops.
  virtual Tensor reference(const AdapterInput& input, const Tensor& y) const = 0;
};

// From a frozen bias or norm weight to the adapted one, in float32 and differentiably. A bias that a layer
// lacks is undefined.
using VectorAdapter = std::function<Tensor(const Tensor& frozen)>;

}  // namespace peftrun
