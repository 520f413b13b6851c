#include "model/weights/expert_paths.hpp"

#include <cctype>
#include <utility>

namespace peftrun {
namespace {

constexpr std::string_view kExperts = ".experts.";

}  // namespace

bool is_expert_path(const std::string& path) {
  const size_t at = path.find(kExperts);
  return at != std::string::npos && std::isdigit(static_cast<unsigned char>(path[at + kExperts.size()])) != 0;
}

bool is_router_path(const std::string& path) {
  return path.ends_with(".mlp.gate") || path.ends_with(".mlp.router") ||
         path.ends_with(".block_sparse_moe.gate");
}

std::string common_spelling(const std::string& path) {
  std::string common = path;
  if (!is_expert_path(path) && !is_router_path(path)) return common;
  using Pair = std::pair<std::string_view, std::string_view>;
  for (const auto& [mixtral, qwen] : {Pair{".block_sparse_moe.", ".mlp."},
                                      {".w1", ".gate_proj"},
                                      {".w3", ".up_proj"},
                                      {".w2", ".down_proj"}}) {
    if (const size_t at = common.rfind(mixtral); at != std::string::npos)
      common.replace(at, mixtral.size(), qwen);
  }
  return common;
}

std::optional<std::string> fused_parameter(const std::string& path) {
  const std::string common = common_spelling(path);
  if (is_router_path(path)) return common + ".weight";
  if (!is_expert_path(path)) return std::nullopt;
  return common.substr(0, common.find(kExperts) + kExperts.size()) +
         (common.ends_with(".down_proj") ? "down_proj" : "gate_up_proj");
}

}  // namespace peftrun
