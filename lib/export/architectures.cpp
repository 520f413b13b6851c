#include "export/architectures.hpp"

#include <algorithm>
#include <array>

#include "core/strings.hpp"
#include "export/latent_attention.hpp"

namespace peftrun::gguf {
namespace {

using enum kernels::Activation;

constexpr unsigned kLlama = kPermutesRope | kRopeFactors | kAnyBiases;
constexpr unsigned kLlama4 = kRopeFactors | kNeedsWindow | kNoRopeInFourth | kRawExpertWeights;
constexpr unsigned kGemma4 = kPostAttentionNorm | kUnevenBlocks | kNeedsWindow | kRopeFactors;
constexpr unsigned kQwen35 = kPostAttentionNorm | kTiledValueHeads;
constexpr unsigned kOlmo = kPostAttentionNorm | kOwnHead | kSquareAttention | kOneRopeBase;

// tests/e2e/test_export.py runs each row in llama.cpp.
constexpr auto kArchitectures = std::to_array<Architecture>({
    {"afmoe", "afmoe", kPostAttentionNorm | kRoutingRule | kNoRopeInFourth, 4},
    {"arcee", "arcee", kPermutesRope | kRopeFactors, 0, kReluSquared},
    {"cohere2", "cohere2", kTiedHead | kSquareAttention | kNeedsWindow | kRopeInWindows | kLogitScale, 4},
    {"deepseek_v3", "deepseek2", kRoutingRule},
    {"ernie4_5", "ernie4_5"},
    {"falcon_h1", "falcon-h1", kMamba},
    {"gemma", "gemma", kTiedHead, 0, kGeluTanh},
    {"gemma2", "gemma2", kPostAttentionNorm | kTiedHead | kNeedsWindow | kSoftCaps, 2, kGeluTanh, 46},
    {"gemma3", "gemma3", kPostAttentionNorm, 6, kGeluTanh, 62},
    {"gemma3_text", "gemma3", kPostAttentionNorm, 6, kGeluTanh, 62},
    {"gemma4", "gemma4", kGemma4, 6, kGeluTanh},
    {"gemma4_text", "gemma4", kGemma4, 6, kGeluTanh},
    {"gemma4_unified", "gemma4", kGemma4, 6, kGeluTanh},
    {"gemma4_unified_text", "gemma4", kGemma4, 6, kGeluTanh},
    {"glm4", "glm4", kQkvBiases | kNoLoraOnOutputs},
    {"glm4_moe", "glm4moe", kPostAttentionNorm | kQkvBiases | kRoutingRule | kNoLoraOnOutputs},
    {"glm4_moe_lite", "deepseek2", kRoutingRule},
    {"gpt2", "gpt2", kAnyBiases | kNeedsBiases | kSquareAttention, 0, kGeluTanh},
    {"gpt_neox", "gptneox", kAnyBiases | kNeedsBiases | kOwnHead | kSquareAttention, 0, kGeluTanh},
    {"gpt_oss", "gpt-oss", kPostAttentionNorm | kOwnHead | kAnyBiases | kNeedsBiases | kNeedsWindow, 2},
    {"granite", "granite", kLlama | kMultipliers},
    {"granitemoe", "granitemoe", kLlama | kMultipliers},
    {"granitemoehybrid", "granitehybrid", kMamba | kPermutesRope | kMultipliers},
    {"hunyuan_v1_dense", "hunyuan-dense"},
    {"lfm2", "lfm2", kSquareAttention},
    {"lfm2_moe", "lfm2moe", kSquareAttention},
    {"llama", "llama", kLlama},
    {"llama4", "llama4", kLlama4, 4},
    {"llama4_text", "llama4", kLlama4, 4},
    {"minimax_m2", "minimax-m2", kOwnHead},
    {"ministral", "llama", kLlama},
    {"ministral3", "mistral3", kLlama},
    {"mistral", "llama", kLlama},
    {"mistral3", "mistral3", kLlama},
    {"mistral4", "deepseek2", kRoutingRule},
    {"mixtral", "llama", kLlama},
    {"nemotron", "nemotron", kAnyBiases | kOwnHead | kSquareAttention, 0, kReluSquared},
    {"nemotron_h", "nemotron_h", kMamba, 0, kReluSquared},
    {"olmo2", "olmo2", kOlmo, 4},
    {"olmo3", "olmo2", kOlmo, 4},
    {"phi", "phi2", kAnyBiases | kSquareAttention, 0, kGeluTanh},
    {"phi3", "phi3", kSquareAttention | kLongRope},
    {"qwen2", "qwen2", kSquareAttention | kQkvBiases},
    {"qwen2_moe", "qwen2moe", kOwnHead | kSquareAttention | kQkvBiases | kRawExpertWeights},
    {"qwen3", "qwen3"},
    {"qwen3_5", "qwen35", kQwen35},
    {"qwen3_5_moe", "qwen35moe", kQwen35},
    {"qwen3_5_moe_text", "qwen35moe", kQwen35},
    {"qwen3_5_text", "qwen35", kQwen35},
    {"qwen3_moe", "qwen3moe"},
    {"qwen3_next", "qwen3next", kPostAttentionNorm},
    {"qwen3_vl", "qwen3"},  // On text alone its decoder is Qwen3's.
    {"seed_oss", "seed_oss", kPostAttentionNorm | kQkvBiases},
    {"smollm3", "smollm3", kPermutesRope | kNoRopeInFourth},
});
constexpr Architecture kNemotronWithExperts{"nemotron_h", "nemotron_h_moe", kMamba, 0, kReluSquared};

}  // namespace

const Architecture& Architecture::of(const ModelSpec& spec, const std::string& place) {
  std::string_view model_type = spec.family->model_type;
  if (model_type == "nemotron_h" && spec.experts > 0) return kNemotronWithExperts;
  if (model_type == "mistral3" && latent_attention_in(spec.block(0)) != nullptr) model_type = "mistral4";
  const auto* const found = std::ranges::find(kArchitectures, model_type, &Architecture::model_type);
  if (found != kArchitectures.end()) return *found;
  std::vector<std::string> known;
  known.reserve(kArchitectures.size());
  for (const Architecture& other : kArchitectures) known.emplace_back(other.model_type);
  throw InputError(
      "{}: a model of type {} cannot be exported to GGUF; use `peftrun merge`, and then llama.cpp's "
      "convert_hf_to_gguf.py. export takes {}",
      place, model_type, join(known));
}

}  // namespace peftrun::gguf
