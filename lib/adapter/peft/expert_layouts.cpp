#include "adapter/peft/expert_layouts.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>
#include <set>

#include "adapter/peft/refused_targets.hpp"
#include "adapter/setup/targets.hpp"
#include "model/weights/expert_paths.hpp"

namespace peftrun {
namespace {

using Severity = Problem::Severity;

constexpr std::string_view kInner = ".base_layer";

bool is_fused_by_peft(const std::string& path) { return is_expert_path(path) || is_router_path(path); }

// One of a block's two fused pairs. PEFT nests their wrappers: gate_up_proj's is the inner one, unless it is
// alone.
struct FusedPair {
  std::string path;
  bool is_gate_up;
  LazyChange change;

  int64_t in() const { return change.at(Role::kA).columns(); }
  int64_t out() const { return change.at(Role::kB).rows(); }
};

// Expert e owns A's rows [e r, e r + r) and B's columns j E + e. If `swapped`, B A is the update's transpose.
void split_pair(StoredAdapter& adapter, const std::string& block, const FusedPair& pair, bool swapped) {
  std::vector<const char*> layers{pair.is_gate_up ? "up_proj" : "down_proj"};
  if (pair.is_gate_up && has_gated_experts(block)) layers.insert(layers.begin(), "gate_proj");
  const auto path_of = [&](int64_t expert, const char* layer) {
    return fmt::format("{}.{}.{}", block, expert, layer);
  };
  const int64_t rank = adapter.config->rank_of(path_of(0, layers.front()));
  const int64_t stacked = pair.change.at(Role::kA).rows();
  const std::string a_name = adapter.names.at({pair.path, Role::kA});
  const std::string b_name = adapter.names.at({pair.path, Role::kB});
  if (rank == 0 || stacked % rank != 0 || pair.change.at(Role::kB).columns() != stacked ||
      (swapped ? pair.in() : pair.out()) % std::ssize(layers) != 0) {
    return adapter.report(
        Severity::kError, a_name,
        fmt::format("and its B are not fused experts of rank {}; use the adapter's own config", rank));
  }

  const Tensor a = pair.change.at(Role::kA).read().view({stacked / rank, rank, -1});
  const Tensor b = pair.change.at(Role::kB).read().view({-1, rank, stacked / rank}).permute({2, 0, 1});
  for (int64_t expert = 0; expert < a.size(0); ++expert) {
    const Tensor own_a = (swapped ? b[expert].t() : a[expert]).contiguous();
    const std::vector<Tensor> own_bs =
        (swapped ? a[expert].t() : b[expert]).contiguous().chunk(std::ssize(layers));
    for (size_t i = 0; i < layers.size(); ++i) {
      const std::string path = path_of(expert, layers[i]);
      adapter.spec.changes[path].tensors = {{Role::kA, LazyTensor::from(own_a)},
                                            {Role::kB, LazyTensor::from(own_bs[i])}};
      adapter.names[{path, Role::kA}] = a_name;
      adapter.names[{path, Role::kB}] = b_name;
    }
  }
  adapter.spec.changes.erase(pair.path);
  adapter.names.erase({pair.path, Role::kA});
  adapter.names.erase({pair.path, Role::kB});
}

void split_block(StoredAdapter& adapter, const std::string& block) {
  std::vector<FusedPair> pairs;
  const std::vector<std::string>& parameters = adapter.config->target_parameters;
  const std::string down = block + ".0.down_proj";
  const bool has_down =
      adapter.spec.changes.contains(block + std::string(kInner)) ||
      (parameters.empty() ? adapter.config->is_target(down) : names_parameter_of(parameters, down));
  for (const std::string& path : {block + std::string(kInner), block}) {
    const auto found = adapter.spec.changes.find(path);
    if (found == adapter.spec.changes.end()) continue;
    const LazyChange& change = found->second;
    if (change.tensors.size() == 2 && change.has(Role::kA) && change.has(Role::kB))
      pairs.push_back({path, path != block || !has_down, change});
  }
  // Two pairs of gated experts show their order by their shapes.
  const bool swapped = pairs.size() == 2 && has_gated_experts(block) ? pairs[0].out() != 2 * pairs[1].in()
                                                                     : adapter.config->swaps_expert_sides;
  // See Family::hides_transposed_experts.
  const bool is_llama4s = block.ends_with(".feed_forward.experts") && !adapter.config->swaps_expert_sides;
  adapter.has_swapped_experts = adapter.has_swapped_experts || (swapped && !is_llama4s);
  for (const FusedPair& pair : pairs) split_pair(adapter, block, pair, swapped);
}

// Zeros fill up the rank, and B takes over the difference in scale.
void recast(LazyChange& change, int64_t rank, double alpha) {
  const int64_t own_rank = change.at(Role::kA).rows();
  if (own_rank == rank && change.alpha == alpha) return;
  const double ratio = lora_scale(change.alpha, false, own_rank) / lora_scale(alpha, false, rank);
  change.tensors[Role::kA] = change.at(Role::kA).resized(rank);
  change.tensors[Role::kB] = LazyTensor::from(
      at::constant_pad_nd(change.at(Role::kB).read().to(at::kFloat) * ratio, {0, rank - own_rank}));
  if (change.has(Role::kBBias))
    change.tensors[Role::kBBias] = LazyTensor::from(change.at(Role::kBBias).read() * ratio);
  change.alpha = alpha;
}

}  // namespace

void split_fused_experts(StoredAdapter& adapter) {
  std::set<std::string> blocks;
  for (const auto& [path, change] : adapter.spec.changes) {
    const std::string block = path.ends_with(kInner) ? path.substr(0, path.size() - kInner.size()) : path;
    if (block.ends_with(".experts")) blocks.insert(block);
  }
  if (blocks.empty()) return;
  adapter.has_fused_experts = true;
  if (!adapter.config) {
    return adapter.report(Severity::kError, "",
                          "its experts are fused, and only the config tells their rank; find the config");
  }
  for (const std::string& block : blocks) split_block(adapter, block);
}

void respell_experts(StoredAdapter& adapter, const Modules& modules) {
  std::map<std::string, std::string> spellings;
  for (const Module& module : modules) {
    if (is_fused_by_peft(module.path)) spellings[common_spelling(module.path)] = module.path;
  }
  adapter.rename([&](const std::string& path) {
    const auto found = spellings.find(common_spelling(path));
    return found == spellings.end() ? path : found->second;
  });
}

AdapterSpec fusable(AdapterSpec adapter) {
  // Fusing gate and up doubles the rank and alpha, which keeps the scale only without rsLoRA.
  ensure(!adapter.rslora, "rsLoRA is spelled out before experts are fused");
  std::vector<LazyChange*> fused;
  for (auto& [path, change] : adapter.changes) {
    if (is_fused_by_peft(path) && change.has(Role::kA)) fused.push_back(&change);
  }
  if (fused.empty()) return adapter;

  const LazyChange& widest = **std::ranges::max_element(
      fused, {}, [](const LazyChange* change) { return change->at(Role::kA).rows(); });
  adapter.rank = widest.at(Role::kA).rows();
  adapter.alpha = widest.alpha == 0 ? 1 : widest.alpha;
  adapter.dropout = 0;
  for (LazyChange* change : fused) recast(*change, adapter.rank, adapter.alpha);
  return adapter;
}

std::string peft_spelling(const std::string& saved_path) {
  return is_router_path(saved_path) ? common_spelling(saved_path) : saved_path;
}

bool needs_fused_experts(const AdapterSpec& adapter, const ModelSpec& model) {
  const ExpertTargets targets = model.family->expert_targets;
  if (adapter.fuses_experts || targets == ExpertTargets::kByParameter) return true;
  // No short name reaches the routed experts without the shared one.
  return targets == ExpertTargets::kByNameWithRouters &&
         std::ranges::any_of(short_names(adapter.targets(), all_modules(model)), is_expert_path);
}

std::optional<std::string> obstacle_to_fusing(const AdapterSpec& adapter) {
  std::map<std::string, int64_t> counts;
  for (const auto& [path, change] : adapter.changes) {
    if (is_expert_path(path) && change.has(Role::kSaved)) return "experts that are trained in full";
    if (is_expert_path(path) && change.has(Role::kBias)) return "experts' trained biases";
    if (!is_fused_by_peft(path) || !change.has(Role::kA)) continue;
    if (change.has(Role::kMagnitude)) return "DoRA on experts or routers";
    if (change.has(Role::kBBias)) return "lora_bias on experts or routers";
    const std::string common = common_spelling(path);
    if (has_gated_experts(path)) ++counts[common.substr(common.rfind('.') + 1)];
  }
  if (!adapter.fuses_experts && counts["gate_proj"] != counts["up_proj"])
    return "an expert's gate without its up projection, or the reverse";
  return std::nullopt;
}

std::optional<std::string> obstacle_to_loading(const AdapterSpec& trained, const FrozenModel& frozen,
                                               AdapterType combined) {
  const ModelSpec& model = frozen.sources().spec;
  if (combined == AdapterType::kSsf) return std::nullopt;
  const Modules modules = all_modules(model);
  AdapterSpec whole = trained;  // Only which tensors it has matters.
  for (const Module& module : modules) {
    auto& tensors = whole.changes[module.path].tensors;
    if (!frozen.terms(module).empty()) tensors.try_emplace(Role::kA);
    if (combined == AdapterType::kDora && tensors.contains(Role::kA)) tensors.try_emplace(Role::kMagnitude);
    if (tensors.contains(Role::kA) && is_refused_by_peft(*model.family, module.path)) return kMambaOutput;
  }
  if (model.experts == 0) return std::nullopt;
  whole.fuses_experts = needs_fused_experts(whole, model);
  if (!whole.fuses_experts && std::ranges::any_of(short_names(whole.targets(), modules), is_expert_path))
    return kSomeExperts;
  return obstacle_to_fusing(whole);
}

}  // namespace peftrun
