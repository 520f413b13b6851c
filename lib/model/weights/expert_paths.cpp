#include "model/weights/expert_paths.hpp"

#include <algorithm>
#include <array>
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
  if (!path.ends_with(".gate") && !path.ends_with(".router")) return false;
  const std::string_view parent = std::string_view(path).substr(0, path.rfind('.'));
  return std::ranges::any_of(std::array{".mlp", ".block_sparse_moe", ".feed_forward", ".mixer"},
                             [&](const char* name) { return parent.ends_with(name); });
}

bool has_gated_experts(const std::string& path) { return path.find(".mixer.experts") == std::string::npos; }

std::string common_spelling(const std::string& path) {
  if (!is_expert_path(path) && !is_router_path(path)) return path;
  using Pair = std::pair<std::string_view, std::string_view>;
  for (const auto& [mixtral, qwen] :
       {Pair{".w1", ".gate_proj"}, {".w3", ".up_proj"}, {".w2", ".down_proj"}, {".gate", ".gate"}}) {
    if (!path.ends_with(mixtral)) continue;
    std::string common = path.substr(0, path.size() - mixtral.size()).append(qwen);
    // Granite, whose layers have other names, keeps this one in memory too.
    constexpr std::string_view kParent = ".block_sparse_moe.";
    const size_t at = common.rfind(kParent);
    return at == std::string::npos ? common : common.replace(at, kParent.size(), ".mlp.");
  }
  return path;
}

std::optional<std::string> fused_parameter(const std::string& path) {
  const std::string common = common_spelling(path);
  if (is_router_path(path)) return common + ".weight";
  if (!is_expert_path(path)) return std::nullopt;
  const char* const first = has_gated_experts(path) ? "gate_up_proj" : "up_proj";
  return common.substr(0, common.find(kExperts) + kExperts.size()) +
         (common.ends_with(".down_proj") ? "down_proj" : first);
}

}  // namespace peftrun
