#pragma once

#include "planner/arithmetic.hpp"
#include "planner/job_shape.hpp"
#include "planner/memory_settings.hpp"

namespace peftrun {

// What one projection allocates.
struct LinearCosts {
  Cost y;
  Cost saved;        // Its own tensors, for the way back.
  Cost saved_input;  // x, if that is kept too.
  bool saves_output = false;
  Peak forward;   // Temporaries, beside y and what is saved.
  Peak backward;  // Beside y's gradient, and with x's.
};

// Follows Projection, for the layers of one block.
class LinearModel {
 public:
  LinearModel(const JobShape& job, int64_t layer, const MemorySettings& settings, const Machine& machine);

  // As FusedLinear::of() decides.
  bool fuses(std::span<const Modules* const> by_expert) const;

  // What FusedLinear::keep_weights() allocates.
  double kept_bytes(const Modules& layers) const;

  LinearCosts fused(const Modules& layers) const;
  // With `k` rows for each token, which it gathers itself if `is_by_token`.
  LinearCosts fused_experts(const Modules& layers, double experts, double k, bool is_by_token) const;
  // Follows linear(). No one GEMM has more rows than there are tokens.
  LinearCosts unfused(const Modules& layers, double k) const;

 private:
  struct FusedShape {
    double experts = 1;
    double k = 1;
    bool is_by_token = false;
    bool reads_packed = false;
  };

  Cost matrix(double width) const { return kToken * width * math_.element; }
  const WeightFormat& format_of(const Module& layer) const { return layout_.slots.at(layer.weight()).format; }
  bool lies_in_place(const Modules& layers) const;
  Cost block_matmul(const FusedShape& shape, double depth, double width, double rank, bool in_place) const;
  LinearCosts count_fused(const Modules& layers, const FusedShape& shape) const;

  const JobShape& job_;
  Arithmetic math_;
  at::ScalarType dtype_;
  UnitLayout layout_;
  bool drops_;
  bool may_fuse_;
};

}  // namespace peftrun
