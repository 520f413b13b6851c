#pragma once

#include <set>

#include "planner/arithmetic.hpp"
#include "planner/job_shape.hpp"
#include "planner/linear_costs.hpp"
#include "planner/memory_settings.hpp"

namespace peftrun {

// Follows Decoder::block_forward() and its backward pass. The block's input and its output's gradient are the
// pass's, so they are left out.
class BlockLedger final : private MemoryLedger {
 public:
  BlockLedger(const JobShape& job, int64_t layer, const MemorySettings& settings, const Machine& machine,
              bool shares_prompts);

  Cost saved;
  Cost shared;
  Cost saved_before_experts;  // These two are zero without experts.
  Cost held_at_experts;
  Peak unrecorded;
  Peak recorded;
  AttentionShape attention_shape;
  double kept_weights = 0;           // Under MemoryPlan::keeps_weights.
  std::set<const Modules*> unfused;  // The layers whose adapters keep copies of A and B in the compute type.

 private:
  Cost matrix(int64_t width) const override { return kToken * real(width) * math_.element; }
  bool on_cpu() const override { return math_.on_cpu; }
  bool uses_references() const override { return uses_references_; }
  void save(const Cost& cost) override { saved += cost; }
  void hold(const Cost& cost) override { locals_ += cost; }
  void share(const Cost& cost) override { shared += cost; }
  void forward(const Cost& live) override;
  void backward(const Cost& live) override;
  void norm(const Module& module, const Cost& size) override;
  Cost linear(const Modules& layers, const Cost& live, bool is_input_saved, bool is_output_saved) override;
  bool fuses(std::span<const Modules* const> by_expert) const override { return linears_.fuses(by_expert); }
  Cost expert_linear(const ExpertCall& call, const Cost& live, const Cost& beside) override;
  Attended attention(const AttentionShape& shape, const AttentionRule& rule, const Cost& qkv) override;
  Attended latent_attention(const LatentShape& shape, const Cost& projected) override;
  bool latent_attention_saves_inputs() const override { return !shares_prompts_ && !pads_latent_heads_; }

  // `gradients` exist beside it on the way back.
  Cost count_linear(const LinearCosts& costs, const Cost& live, const Cost& gradients, bool is_input_saved,
                    bool is_output_saved);

  const JobShape& job_;
  Arithmetic math_;
  at::ScalarType dtype_;
  LinearModel linears_;
  bool shares_prompts_;
  bool uses_references_;
  bool pads_latent_heads_;
  Cost hidden_;
  bool has_reached_experts_ = false;
  Cost locals_;  // What the block's forward pass itself holds by now.
};

}  // namespace peftrun
