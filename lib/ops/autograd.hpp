#pragma once

#include <functional>
#include <vector>

#include "device/compute.hpp"

// The one door to LibTorch's autograd, whose headers are slow to compile.
namespace peftrun {

using Tensors = std::vector<Tensor>;

// From the outputs' gradients to the inputs'. An unused output's gradient is undefined. The gradients may be
// shared with other nodes, so they are read only.
using Backward = std::function<Tensors(const Tensors& output_grads)>;

struct Differentiable {
  Tensors outputs;
  Backward backward;  // Dropped, with all that it holds, once it has run or if no gradient is wanted.
};

// Runs `forward` on detached, contiguous inputs with autograd off, and records it as one node.
Tensors record(const Tensors& inputs, const std::function<Differentiable(const Tensors& inputs)>& forward);

// Whether a backward pass may follow what is computed now.
bool wants_gradient();

// A graph from some inputs to some outputs.
class Graph {
 public:
  Graph(const Tensors& inputs, const std::function<Tensors(const Tensors&)>& forward);
  // With one of each.
  Graph(const Tensor& input, const std::function<Tensor(const Tensor&)>& forward);

  Tensors outputs() const;
  Tensor output() const { return outputs_.front().detach(); }

  // Returns the inputs' gradients, and frees the graph. The gradient of a tensor that nothing reads is
  // undefined, on either side. It runs on the calling thread.
  Tensors backward(const Tensors& output_grads) &&;
  Tensor backward(const Tensor& output_grad) && {
    return std::move(*this).backward(Tensors{output_grad}).front();
  }

 private:
  Tensors inputs_;
  Tensors outputs_;
};

}  // namespace peftrun
