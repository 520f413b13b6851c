#pragma once

#include <span>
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

// What becomes of the output.
enum class LinearOutput {
  kRead,
  kOverwritten,  // The next op works in place, so the backward pass cannot read it again.
  kUnread,       // The pass only records the graph. The values that it returns mean nothing.
};

// Applies layers that share their input with one GEMM, and then each one's adapters, whatever they are, as
// one autograd node. x: [tokens, in]. Returns their outputs side by side. `layers` and `weights` must outlive
// the graph.
Tensor linear(const Tensor& x, const std::vector<LinearLayer>& layers, const Tensor& token_keys,
              const WeightSource& weights, const Compute& compute, LinearOutput output = LinearOutput::kRead);

// Layers that share their input, and the consecutive rows of x that they apply to.
struct LinearGroup {
  const std::vector<LinearLayer>* layers = nullptr;
  int64_t first_row = 0;
  int64_t rows = 0;
};

// As linear(), with other layers for each group of rows. The groups cover x in order, and have equal widths.
Tensor linear(const Tensor& x, std::span<const LinearGroup> groups, const Tensor& token_keys,
              const WeightSource& weights, const Compute& compute, LinearOutput output = LinearOutput::kRead);

}  // namespace peftrun
