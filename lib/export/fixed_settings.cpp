#include "export/hyperparameters.hpp"

namespace peftrun::gguf {
namespace {

void require_llama4_attention(const Hyperparameters& model, const AttentionConfig& attention,
                              int64_t experts) {
  constexpr int64_t kChunk = 8192;
  constexpr int64_t kMavericksExperts = 128;
  if (attention.rope) {
    model.require(attention.rule.window == kChunk, "an attention_chunk_size other than 8192");
    return model.require((attention.qk_norm == QkNorm::kNone) == (experts == kMavericksExperts),
                         "use_qk_norm with 128 experts, or any other number without it");
  }
  const std::optional<QueryGrowth>& growth = attention.query_growth;
  model.require(growth && growth->beta == 0.1 && growth->period == kChunk,
                "other than attn_temperature_tuning with an attn_scale of 0.1 and a floor_scale of 8192");
}

}  // namespace

void require_fixed_settings(const Hyperparameters& model, const ModelSpec& spec) {
  const std::string_view name = model.architecture->name;
  model.require(name != "afmoe" || spec.embedding_scale != 1, "a model without mup_enabled");
  model.require(name != "llama4" || spec.experts > 0, "a model without experts");
  for (const auto& block : spec.blocks) {
    const auto* const attention = dynamic_cast<const Attention*>(block->mixer());
    if (attention == nullptr) continue;
    model.require(name != "phi2" || attention->config().qk_norm == QkNorm::kNone, "qk_layernorm");
    if (name == "llama4") require_llama4_attention(model, attention->config(), spec.experts);
  }
}

}  // namespace peftrun::gguf
