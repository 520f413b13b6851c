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

// What an adapter does to one linear layer, inside that layer's autograd node. The bias is added afterwards.
// Matrices of width `out` may be some columns of a wider one.
class LinearAdapter {
 public:
  // Adds to the gradients of the adapter's own parameters, too.
  using Backward = std::function<void(const AdapterGradients&)>;

  virtual ~LinearAdapter() = default;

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
