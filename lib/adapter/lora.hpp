#pragma once

#include "adapter/kinds.hpp"

// With x' the input after dropout and s the scale:
//   LoRA: y = x Wᵀ + s x' Aᵀ Bᵀ
//   DoRA: y = (x - x') Wᵀ + g (x' Wᵀ + s x' Aᵀ Bᵀ), where g = magnitude / (row norms of W + s B A), norms
//   held constant.
//
namespace peftrun {

// DoRA's norms from their squares. They are kept above zero, so that g is finite for a row of zeros.
Tensor dora_norms(const Tensor& squares);

// The embedding is stored as Wᵀ, so its low-rank update adds (B A)ᵀ and its norms run over the vocabulary.
// rows: float32, some rows of the embedding, from token `first`.
Tensor add_embedding_update(const Change& change, const Tensor& rows, int64_t first);

}  // namespace peftrun
