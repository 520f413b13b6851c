#pragma once

#include "export/tensor_map.hpp"

// The architectures with kMamba, whose blocks llama.cpp tells apart by their numbers of heads and their
// widths.
namespace peftrun::gguf {

// Adds the blocks' metadata, with RoPE's.
void describe_mamba_model(Hyperparameters& model, const ModelSpec& spec, const JsonFields& config);

// With their names within the block. Empty for a module that other architectures have too.
std::vector<Destination> mamba_destinations(const Module& module, const ModelSpec& spec);

// llama.cpp knows none of Falcon-H1's constants, so they go into the weights.
void fold_falcon_multipliers(std::vector<Destination>& all, const ModelSpec& spec);

}  // namespace peftrun::gguf
