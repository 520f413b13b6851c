#pragma once

#include "model/transformer.hpp"

namespace peftrun::families {

// As they are stored. In memory transformers has them under `mlp`.
inline void name_experts_as_mixtral(ExpertsConfig& experts) {
  experts.path = "block_sparse_moe.experts";
  experts.router = "block_sparse_moe.gate";
  experts.expert.in = {"w1", "w3"};
  experts.expert.out = "w2";
}

inline ModelNames mixtral_names() { return {.respellings = {{".block_sparse_moe.", ".mlp."}}}; }

}  // namespace peftrun::families
