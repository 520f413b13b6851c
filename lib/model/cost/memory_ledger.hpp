#pragma once

#include <span>

#include "model/cost/cost.hpp"
#include "model/module.hpp"
#include "ops/attention/attention.hpp"

namespace peftrun {

struct LatentShape;

// The planner's account of one block. A sublayer replays its forward pass on it, with sizes in place of
// tensors, and the ledger knows what each op saves and what adapters add. `scripts/benchmark memory` compares
// the result with real runs.
class MemoryLedger {
 public:
  virtual ~MemoryLedger() = default;

  // [tokens, width] in the compute type.
  virtual Cost matrix(int64_t width) const = 0;
  // [places, width], as a mixer has it after BatchContext::to_places().
  Cost by_place(int64_t width) const { return kPlace * matrix(width).token; }
  virtual bool on_cpu() const = 0;
  virtual bool uses_references() const = 0;  // Of ops, in place of their kernels.

  // From here on it is kept for the backward pass,
  virtual void save(const Cost& cost) = 0;
  // or by the block's own forward pass.
  virtual void hold(const Cost& cost) = 0;
  // It is added to BlockCall::shared, and so lasts through the pass, as does its gradient.
  virtual void share(const Cost& cost) = 0;
  // A moment at which `live` exists beside all that is kept, on the way forward or back.
  virtual void forward(const Cost& live) = 0;
  virtual void backward(const Cost& live) = 0;

  // Of an input that is saved already.
  virtual void norm(const Module& module, const Cost& size) = 0;

  // `live` is what exists on the way forward beside all that is held, x included. Returns the output's size.
  // The flags say whether another op keeps x, or will keep the output.
  virtual Cost linear(const Modules& layers, const Cost& live, bool is_input_saved, bool is_output_saved) = 0;
  Cost linear(const Modules& layers, const Cost& live, bool is_input_saved) {
    return linear(layers, live, is_input_saved, /*is_output_saved=*/false);
  }

  // One projection of the experts, as mix_experts() runs it. Another op keeps its output.
  struct ExpertCall {
    enum class Way { kFused, kTogether, kInTurn };

    std::span<const Modules* const> by_expert;
    Way way;
    int64_t rows;   // For each token.
    bool is_first;  // Whether it reads the tokens.
  };
  // Whether these make one FusedLinear.
  virtual bool fuses(std::span<const Modules* const> by_expert) const = 0;
  // `beside` exists both ways.
  virtual Cost expert_linear(const ExpertCall& call, const Cost& live, const Cost& beside) = 0;

  struct Attended {
    Cost output;
    bool is_saved;
  };
  virtual Attended attention(const AttentionShape& shape, const AttentionRule& rule, const Cost& qkv) = 0;
  // `projected` is the queries, keys and values of the tokens.
  virtual Attended latent_attention(const LatentShape& shape, const Cost& projected) = 0;
  // Whether it saves those very tensors, and not copies.
  virtual bool latent_attention_saves_inputs() const = 0;

  // Where nothing else keeps the input.
  void norm_of_new(const Module& module, const Cost& size) {
    save(size);
    norm(module, size);
  }
  void weightless_norm(int64_t width, const Cost& size) {
    norm({.kind = Module::Kind::kNorm, .out = width}, size);
  }
};

}  // namespace peftrun
