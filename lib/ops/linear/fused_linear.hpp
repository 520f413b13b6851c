#pragma once

#include <memory>
#include <optional>

#include "ops/linear/dense_weights.hpp"
#include "ops/linear/stacked_layer.hpp"
#include "ops/sorted_rows.hpp"

namespace peftrun {

// Layers that share their input, of one module or of all experts, with their LoRAs and DoRAs inside the same
// few matmuls. With low = x' (sA)ᵀ, and g = 1 for LoRA:
//   y = x (gW)ᵀ + low (gB)ᵀ
// DoRA's dropout needs a second base matmul in each direction:
//   y = x Wᵀ + low Bᵀ + (g - 1) (x' Wᵀ + low Bᵀ)
class FusedLinear {
 public:
  // Null unless each layer makes a StackedLayer. The layers must outlive it.
  static std::unique_ptr<FusedLinear> of(std::span<const std::vector<LinearLayer>* const> by_expert,
                                         const WeightSource& weights, const Compute& compute);

  struct Input {
    Tensor x;
    Tensor keys;               // For dropout, of each row of the result; undefined in evaluation.
    SortedRows sorted;         // For experts.
    bool is_by_token = false;  // Whether x has a row for each token, and not yet for each sorted row.
  };

  // From now on quantized weights are dequantized into `store`, and under DoRA anew for each step. Not for
  // experts.
  void keep_weights(const WeightSource& weights, DenseWeights& store);

  // One autograd node. This and `weights` must outlive the graph.
  Tensor forward(const Input& input, const WeightSource& weights, LinearOutput output = LinearOutput::kRead);

 private:
  struct Part {
    StackedLayer layer;
    int64_t first_column = 0;  // Of y,
    int64_t first_rank = 0;    // and of `low`.

    Tensor columns(const Tensor& y) const { return y.narrow(1, first_column, layer.width()); }
    Tensor ranks(const Tensor& low) const { return low.narrow(1, first_rank, layer.rank()); }
  };
  // Some parts' As that lie one below another, and so are read as one.
  struct RunOfAs {
    ParameterStack a;
    double scale = 1;
    int64_t first_rank = 0;
  };
  class Call;

  Compute compute_;
  std::vector<Part> parts_;
  std::vector<RunOfAs> runs_;
  int64_t width_ = 0;
  int64_t rank_ = 0;
  DenseWeights::Copy* dense_ = nullptr;
};

}  // namespace peftrun
