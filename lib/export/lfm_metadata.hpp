#pragma once

#include "export/hyperparameters.hpp"

namespace peftrun::gguf {

inline bool is_lfm2(const Architecture& architecture) { return architecture.name.starts_with("lfm2"); }

// Adds which blocks have a short convolution, and its length. It comes after attention's part.
void describe_short_convolutions(Hyperparameters& model, const ModelSpec& spec);

}  // namespace peftrun::gguf
