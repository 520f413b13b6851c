#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_mixtral(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 8, .max_positions = 131072, .norm_epsilon = 1e-5});
  model.rope.theta = 1e6;
  model.read_sliding_window(std::nullopt);
  ExpertsConfig& experts = model.read_experts("num_local_experts", 8, 2);
  experts.path = "block_sparse_moe.experts";
  experts.router = "block_sparse_moe.gate";
  experts.expert.in = {"w1", "w3"};
  experts.expert.out = "w2";
  return model.build();
}

}  // namespace

Family mixtral() {
  return {.names = {.respellings = {{".block_sparse_moe.", ".mlp."}}}, .read = read_mixtral};
}

}  // namespace peftrun::families
