#include "adapter/inspect/inspection.hpp"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "adapter/kinds.hpp"
#include "adapter/peft/expert_layouts.hpp"
#include "adapter/peft/refused_targets.hpp"
#include "adapter/peft/tensor_keys.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"
#include "model/weights/expert_paths.hpp"

namespace peftrun {
namespace {

struct Verdict {
  bool loads;
  std::string advice;
};

// Frobenius norms of s B A, or of SSF's distance from the identity.
struct UpdateSizes {
  std::map<std::string, double> by_module;
  std::map<int64_t, double> by_layer;
};

double squared_size(const Change& change) {
  double squared = 0;
  if (change.has(Role::kA) && change.has(Role::kB) &&
      change.at(Role::kB).size(1) == change.at(Role::kA).size(0)) {
    const Tensor a = change.at(Role::kA).to(at::kDouble);
    const Tensor b = change.at(Role::kB).to(at::kDouble) * lora_scale(change);
    squared += (b.t().mm(b) * a.mm(a.t())).sum().item<double>();
  }
  if (change.has(Role::kScale)) squared += (change.at(Role::kScale) - 1).square().sum().item<double>();
  if (change.has(Role::kShift)) squared += change.at(Role::kShift).square().sum().item<double>();
  return std::max(squared, 0.0);
}

UpdateSizes update_sizes(const StoredAdapter& adapter) {
  UpdateSizes sizes;
  if (!adapter.config) return sizes;  // The scale is unknown.
  for (const std::string& path : adapter.spec.targets()) {
    LazyChange change = adapter.spec.changes.at(path);
    change.tensors.erase(Role::kBase);
    const double size = std::sqrt(squared_size(load(change)));
    const auto add = [&](double& total) { total = std::hypot(total, size); };
    add(sizes.by_module[path.substr(path.rfind('.') + 1)]);
    if (const std::optional<int64_t> layer = layer_of(path)) add(sizes.by_layer[*layer]);
  }
  return sizes;
}

bool any_has(const StoredAdapter& adapter, std::initializer_list<Role> roles) {
  return std::ranges::any_of(
      adapter.names, [&](const auto& entry) { return std::ranges::count(roles, entry.first.second) > 0; });
}

bool is_repairable(const StoredAdapter& adapter) {
  return std::ranges::count(adapter.problems, Problem::Severity::kError, &Problem::severity) == 0;
}

// What stops any loader, if anything.
std::optional<Verdict> common_verdict(const StoredAdapter& adapter) {
  if (!is_repairable(adapter)) return Verdict{false, "see the errors"};
  if (!adapter.is_sound() || adapter.has_foreign_names)
    return Verdict{false, "it would skip or reject tensors; write a copy with --repair DIR"};
  if (adapter.spec.type == AdapterType::kSsf)
    return Verdict{false, "it has no SSF; serve the result of `peftrun merge`"};
  return std::nullopt;
}

std::optional<Verdict> experts_verdict(const StoredAdapter& adapter) {
  const auto obstacle = std::ranges::any_of(adapter.config->target_names, is_expert_path)
                            ? kSomeExperts
                            : obstacle_to_fusing(adapter.spec);
  if (obstacle)
    return Verdict{false, fmt::format("it cannot take {}; serve the result of `peftrun merge`", *obstacle)};
  const auto is_misnamed = [](const auto& entry) {
    const auto& [path, role] = entry.first;
    return role == Role::kSaved && is_router_path(path) &&
           entry.second.find(peft_spelling(path)) == std::string::npos;
  };
  if (std::ranges::any_of(adapter.names, is_misnamed))
    return Verdict{false,
                   "with transformers 5 it needs the saved routers renamed; write a copy with --repair DIR"};
  const bool is_converted =
      !adapter.has_fused_experts && std::ranges::any_of(adapter.spec.targets(), is_expert_path);
  if (is_converted && adapter.wants_fused_experts.value_or(false))
    return Verdict{false,
                   "it reads this family's experts only fused; write a copy with --repair DIR --base MODEL"};
  if (adapter.has_swapped_experts || (is_converted && (adapter.spec.rslora || adapter.spec.dropout > 0)))
    return Verdict{
        false,
        "releases from 0.19 refuse or misread its experts; write a copy with --repair DIR --base MODEL"};
  return std::nullopt;
}

Verdict peft_verdict(const StoredAdapter& adapter) {
  if (const auto verdict = common_verdict(adapter)) return *verdict;
  if (adapter.has_refused_target)
    return {false,
            fmt::format("it refuses {} in this family; serve the result of `peftrun merge`", kMambaOutput)};
  const bool has_tokens = any_has(adapter, {Role::kRows});
  return experts_verdict(adapter).value_or(
      Verdict{true, has_tokens ? "where the tokenizer has grown, call resize_token_embeddings first, or use "
                                 "AutoPeftModelForCausalLM"
                               : ""});
}

int64_t largest_rank(const StoredAdapter& adapter) {
  int64_t rank = adapter.spec.rank;
  for (const auto& [path, change] : adapter.spec.changes) {
    if (change.has(Role::kA)) rank = std::max(rank, change.at(Role::kA).rows());
  }
  return rank;
}

Verdict vllm_verdict(const StoredAdapter& adapter) {
  if (const auto verdict = common_verdict(adapter)) return *verdict;
  if (adapter.has_other_class_names)
    return {false,
            "it would load it with no effect, since its names are those of the model's other class; write a "
            "copy with --repair DIR --base MODEL"};
  if (adapter.has_fused_experts && !adapter.wants_fused_experts.has_value())
    return {false, "by default it reads fused experts only in some families; --base MODEL tells"};
  if (adapter.has_fused_experts && !adapter.wants_fused_experts.value_or(true))
    return {false,
            "by default it reads this family's experts one by one; serve the result of `peftrun merge`, or "
            "for Mixtral and Qwen3-MoE write a copy with --repair DIR"};
  std::vector<std::string> lacks;
  if (adapter.spec.type == AdapterType::kDora) lacks.emplace_back("DoRA");
  if (any_has(adapter, {Role::kSaved})) lacks.emplace_back("modules_to_save");
  if (any_has(adapter, {Role::kBias, Role::kBBias})) lacks.emplace_back("trained biases");
  if (any_has(adapter, {Role::kRows})) lacks.emplace_back("trained tokens");
  // --max-lora-rank takes only these, of which the first is its default.
  constexpr std::array<int64_t, 7> kRankLimits{16, 32, 64, 128, 256, 320, 512};
  const auto* const limit = std::ranges::lower_bound(kRankLimits, largest_rank(adapter));
  if (limit == kRankLimits.end()) lacks.push_back(fmt::format("rank above {}", kRankLimits.back()));
  if (!lacks.empty())
    return {false, fmt::format("it has no {}; serve the result of `peftrun merge`", join(lacks, " and no "))};
  std::vector<std::string> advice;
  if (limit != kRankLimits.begin()) advice.push_back(fmt::format("start it with --max-lora-rank {}", *limit));
  if (!adapter.config->rank_pattern.empty() || !adapter.config->alpha_pattern.empty())
    advice.emplace_back("use 0.35 or later, since earlier releases may ignore its rank or alpha patterns");
  return {true, join(advice, ", and ")};
}

// Stored copies of frozen embeddings, and duplicates, are not counted.
int64_t parameter_count(const StoredAdapter& adapter) {
  int64_t count = 0;
  std::set<std::string> counted;
  for (const auto& [place, name] : adapter.names) {
    if (place.second != Role::kBase && counted.insert(name).second)
      count += c10::multiply_integers(adapter.tensors.at(name).shape);
  }
  return count;
}

int64_t file_bytes(const StoredAdapter& adapter) {
  std::error_code error;
  const auto bytes = fs::file_size(adapter.weights_file, error);
  return error ? 0 : static_cast<int64_t>(bytes);
}

// Each layer's own name, with how many have it.
std::string count_by_name(const std::vector<std::string>& paths) {
  std::map<std::string, int> counts;
  for (const std::string& path : paths) ++counts[path.substr(path.rfind('.') + 1)];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [name, count] : counts)
    parts.push_back(count == 1 ? name : fmt::format("{} x{}", name, count));
  return parts.empty() ? "none" : join(parts);
}

template <typename Key>
std::string bars(const char* title, const std::map<Key, double>& sizes) {
  constexpr int kWidth = 30;
  if (sizes.empty()) return {};
  const double largest =
      std::ranges::max_element(sizes, {}, [](const auto& entry) { return entry.second; })->second;
  std::string text = fmt::format("\nSize of the update by {}\n", title);
  for (const auto& [key, size] : sizes) {
    text += fmt::format("  {:<26} {:<10.4g} {}\n", key, size,
                        std::string(largest > 0 ? std::lround(kWidth * size / largest) : 0, '#'));
  }
  return text;
}

std::string problem_list(const std::vector<Problem>& problems) {
  constexpr size_t kMostShown = 12;
  if (problems.empty()) return "\nNo problems.\n";
  std::vector<Problem> errors_first = problems;
  std::ranges::stable_partition(errors_first, &Problem::is_error);
  std::string text = "\nProblems\n";
  for (size_t i = 0; i < std::min(kMostShown, problems.size()); ++i) {
    text +=
        fmt::format("  {}: {}\n", errors_first[i].is_error() ? "error" : "warning", errors_first[i].message);
  }
  return text + (problems.size() > kMostShown
                     ? fmt::format("  ... and {} more, which --json lists\n", problems.size() - kMostShown)
                     : "");
}

}  // namespace

std::string inspection_text(const StoredAdapter& adapter) {
  const AdapterSpec& spec = adapter.spec;
  std::string text;
  const auto line = [&](const char* label, const std::string& value) {
    text += fmt::format("{:<12}{}\n", label, value);
  };
  const auto verdict_line = [&](const char* label, const Verdict& verdict) {
    line(label, (verdict.loads ? "loads it" : "does not load it") +
                    (verdict.advice.empty() ? "" : ": " + verdict.advice));
  };
  line("Type", std::string(kind_of(spec.type).title));
  line("Base", adapter.config && !adapter.config->base.empty() ? adapter.config->base : "not recorded");
  if (spec.rank > 0)
    line("Rank",
         fmt::format(
             "{}{}", spec.rank,
             adapter.config && !adapter.config->rank_pattern.empty() ? ", and others by pattern" : ""));
  if (spec.rank > 0 && adapter.config) {
    line("Scale", fmt::format("{:.4g} (alpha {}{})", lora_scale(spec.alpha, spec.rslora, spec.rank),
                              spec.alpha, spec.rslora ? ", rsLoRA" : ""));
  }
  line("Targets", count_by_name(spec.targets()));
  if (!spec.saved_modules().empty()) line("Saved", count_by_name(spec.saved_modules()));
  line("Parameters", fmt::format("{} in {} tensors, {}", parameter_count(adapter), adapter.tensors.size(),
                                 format_bytes(file_bytes(adapter))));
  verdict_line("PEFT", peft_verdict(adapter));
  verdict_line("vLLM", vllm_verdict(adapter));
  const UpdateSizes sizes = update_sizes(adapter);
  return escape_controls(text + bars("module", sizes.by_module) + bars("layer", sizes.by_layer) +
                         problem_list(adapter.problems));
}

std::string inspection_json(const StoredAdapter& adapter) {
  const AdapterSpec& spec = adapter.spec;
  const bool has_alpha = spec.rank > 0 && adapter.config;
  const auto verdict = [](const Verdict& given) {
    return OrderedJson{{"loads", given.loads}, {"advice", given.advice}};
  };
  const UpdateSizes sizes = update_sizes(adapter);
  OrderedJson document{
      {"ok", adapter.is_sound()},
      {"type", kind_of(spec.type).name},
      {"base", adapter.config && !adapter.config->base.empty() ? OrderedJson(adapter.config->base) : nullptr},
      {"rank", spec.rank > 0 ? OrderedJson(spec.rank) : nullptr},
      {"alpha", has_alpha ? OrderedJson(spec.alpha) : nullptr},
      {"scale", has_alpha ? OrderedJson(lora_scale(spec.alpha, spec.rslora, spec.rank)) : nullptr},
      {"targets", spec.targets()},
      {"saved_modules", spec.saved_modules()},
      {"parameters", parameter_count(adapter)},
      {"bytes", file_bytes(adapter)},
      {"update_by_module", sizes.by_module},
      {"update_by_layer", OrderedJson::object()},
      {"peft", verdict(peft_verdict(adapter))},
      {"vllm", verdict(vllm_verdict(adapter))},
      {"problems", OrderedJson::array()}};
  for (const auto& [layer, size] : sizes.by_layer) document["update_by_layer"][std::to_string(layer)] = size;
  for (const Problem& problem : adapter.problems) {
    OrderedJson& entry = document["problems"].emplace_back();
    entry = {{"severity", problem.is_error() ? "error" : "warning"}, {"message", problem.message}};
    if (!problem.tensor.empty()) entry["tensor"] = problem.tensor;
  }
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace peftrun
