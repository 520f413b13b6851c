#pragma once

#include <string_view>

#include "kernels/activations.hpp"
#include "model/model_spec.hpp"

namespace peftrun::gguf {

// What llama.cpp's code for an architecture does or assumes, where that differs between them.
enum Trait : unsigned {
  kPermutesRope = 1U << 0U,       // It rotates features 2i and 2i + 1, where the checkpoint pairs two halves.
  kPostAttentionNorm = 1U << 1U,  // post_attention_layernorm keeps that name, and is not ffn_norm.
  kOwnHead = 1U << 2U,            // lm_head must be in the file,
  kTiedHead = 1U << 3U,           // or cannot be.
  kSquareAttention = 1U << 4U,    // The heads together are as wide as the hidden state.
  kQkvBiases = 1U << 5U,
  kAnyBiases = 1U << 6U,
  kNeedsBiases = 1U << 7U,
  kRopeFactors = 1U << 8U,     // It reads a divisor for each frequency,
  kLongRope = 1U << 9U,        // or two lists of them.
  kNeedsWindow = 1U << 10U,    // Some block has a sliding window.
  kRopeInWindows = 1U << 11U,  // Only those blocks rotate.
  kOneRopeBase = 1U << 12U,    // They have the other blocks' rope_theta.
  kNoRopeInFourth = 1U << 13U,
  kRawExpertWeights = 1U << 14U,  // The chosen experts' probabilities are not scaled to sum to 1.
  kMultipliers = 1U << 15U,       // It reads Granite's four.
  kSoftCaps = 1U << 16U,          // It always caps scores and logits.
  kTiledValueHeads = 1U << 17U,   // A delta net's value head i belongs to key head i mod key_heads.
  kLogitScale = 1U << 18U,
  // Gemma 4: blocks differ in shape and share keys, scores are not scaled, and RoPE's factors are required.
  kUnevenBlocks = 1U << 19U,
  kNoLoraOnOutputs = 1U << 20U,  // It aborts on a LoRA for o_proj or down_proj.
  // It reads whether the chosen experts' weights sum to 1, their scale, and how many first blocks are dense.
  kRoutingRule = 1U << 21U,
  kMamba = 1U << 22U,  // See mamba_models.hpp.
};

struct Architecture {
  std::string_view model_type;
  std::string_view name;  // llama.cpp's
  unsigned traits = 0;
  // Of each so many blocks, all but the last have the sliding window by default. 0 if it has no windows.
  int64_t window_period = 0;
  kernels::Activation activation = kernels::Activation::kSilu;
  // It knows Gemma's 27B by this number of blocks, and scales its scores by hidden / heads.
  int64_t layers_of_27b = 0;

  bool has(Trait trait) const { return (traits & trait) != 0; }

  // Throws InputError for a family that cannot be exported. `place` starts the message.
  static const Architecture& of(const ModelSpec& spec, const std::string& place);
};

}  // namespace peftrun::gguf
