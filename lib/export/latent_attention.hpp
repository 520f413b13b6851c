#pragma once

#include "export/tensor_map.hpp"
#include "model/mixers/latent_attention.hpp"

// Latent attention as llama.cpp's deepseek2 has it: one head of keys, with kv_b_proj absorbed.
namespace peftrun::gguf {

// Null for any other mixer.
const LatentAttentionConfig* latent_attention_in(const Block& block);

void describe_latent_attention(Hyperparameters& model, const ModelSpec& spec,
                               const LatentAttentionConfig& attention);

// In place of YaRN's usual amplitude. `settings` are the rope's.
void describe_latent_mscale(Hyperparameters& model, const Rope& rope, const JsonFields& settings);

// kv_b_proj's rows for the keys, and those for the values.
std::vector<Destination> split_latent_expansion(const Module& module, const LatentShape& shape);

// Reads all of it. [heads * rows, columns] -> [heads * columns, rows]
LazyTensor transpose_each_head(const LazyTensor& tensor, int64_t heads);

}  // namespace peftrun::gguf
