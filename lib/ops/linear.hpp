#pragma once

#include <string>
#include <vector>

#include "ops/adapters.hpp"
#include "ops/weight_source.hpp"

namespace peftrun {

struct LinearLayer {
  std::string weight;  // Names in the weight source.
  std::string bias;    // Empty for none.
  LinearAdapter* adapter = nullptr;
  VectorAdapter bias_adapter;
};

// kUnread is for a pass that only records the graph. The values that it returns mean nothing.
enum class LinearOutput { kRead, kUnread };

// Applies layers that share their input with one GEMM, as one autograd node with their adapters and dropout.
// x: [tokens, in]. Returns their outputs side by side. `layers` and `weights` must outlive the graph.
Tensor linear(const Tensor& x, const std::vector<LinearLayer>& layers, const Tensor& token_keys,
              const WeightSource& weights, const Compute& compute, LinearOutput output = LinearOutput::kRead);

}  // namespace peftrun
