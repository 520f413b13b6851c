#include "adapter/peft/adapter_checks.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "adapter/peft/tensor_keys.hpp"
#include "model/weights/expert_paths.hpp"

namespace peftrun {
namespace {

using Severity = Problem::Severity;

constexpr const char* kRepairAdvice =
    "`peftrun inspect-adapter --repair DIR` writes a copy whose config follows the tensors";

// The alpha that gives the config's scale at the rank that the tensors have.
double alpha_at_rank(const PeftConfig& config, double alpha, int64_t config_rank, int64_t rank) {
  if (rank == config_rank || rank == 0 || config_rank == 0) return alpha;
  return lora_scale(alpha, config.rslora, config_rank) *
         (config.rslora ? std::sqrt(static_cast<double>(rank)) : static_cast<double>(rank));
}

// Checks one module's tensors, and gives it its alpha and token ids.
class ModuleCheck {
 public:
  ModuleCheck(StoredAdapter& adapter, const std::string& path, LazyChange& change)
      : adapter_(adapter), path_(path), change_(change) {}

  void run() {
    check_pairs();
    if (!adapter_.config) {
      if (change_.has(Role::kRows))
        report(Severity::kError, Role::kRows, "needs the token ids that the config lists; find the config");
      return;
    }
    change_.alpha = alpha_at_rank(config(), config().alpha_of(path_), config().rank_of(path_),
                                  change_.has(Role::kA) ? change_.at(Role::kA).rows() : 0);
    change_.rslora = config().rslora;
    check_against_config();
    if (change_.has(Role::kRows)) settle_rows();
  }

 private:
  const PeftConfig& config() const { return *adapter_.config; }
  void report(Severity severity, Role role, const std::string& fault) {
    adapter_.report(severity, adapter_.names.at({path_, role}), fault);
  }

  void check_pairs() {
    if (std::ranges::any_of(std::array{Role::kA, Role::kB, Role::kMagnitude, Role::kBBias},
                            [&](Role role) { return change_.has(role); })) {
      adapter_.report_missing(path_, Role::kA);
      adapter_.report_missing(path_, Role::kB);
    }
    if (change_.has(Role::kShift)) adapter_.report_missing(path_, Role::kScale);
    if (!change_.has(Role::kA) || !change_.has(Role::kB)) return;
    const LazyTensor& b = change_.at(Role::kB);
    if (b.columns() != change_.at(Role::kA).rows()) {
      report(
          Severity::kError, Role::kB,
          describe_misshapen(b.shape, fmt::format("[outputs, {}], like its A", change_.at(Role::kA).rows())));
    } else if (change_.has(Role::kMagnitude) && change_.at(Role::kMagnitude).rows() != b.rows()) {
      report(
          Severity::kError, Role::kMagnitude,
          describe_misshapen(change_.at(Role::kMagnitude).shape, fmt::format("[{}], like its B", b.rows())));
    }
  }

  void disagree(Role role, const std::string& how) {
    if (change_.has(role))
      report(Severity::kRepairable, role,
             fmt::format("{}, so the config is not this adapter's; {}", how, kRepairAdvice));
  }

  void check_against_config() {
    const auto embedding = config().ties_weights && path_ == kHeadPath ? find_embedding(adapter_.spec.changes)
                                                                       : adapter_.spec.changes.end();
    const bool is_tied_twin =
        embedding != adapter_.spec.changes.end() && config().is_target(embedding->first);
    if (!config().is_target(path_) && !is_tied_twin) {
      disagree(change_.has(Role::kA) ? Role::kA : Role::kScale,
               "is on a layer that target_modules leaves out");
    } else if (change_.has(Role::kA) && change_.at(Role::kA).rows() != config().rank_of(path_)) {
      disagree(Role::kA, fmt::format("has rank {} where the config says {}", change_.at(Role::kA).rows(),
                                     config().rank_of(path_)));
    }
    if (config().type != AdapterType::kDora) disagree(Role::kMagnitude, "is DoRA's, and use_dora is not set");
    if (config().type != AdapterType::kSsf) disagree(Role::kScale, "is SSF's, and peft_type is not SSF");
    if (!config().lora_bias) disagree(Role::kBBias, "is there though lora_bias is not set");
    if (!config().is_saved(path_)) {
      disagree(Role::kSaved, "is a whole weight that modules_to_save does not list");
      if (!config().trains_biases) disagree(Role::kBias, "is there though bias is none");
    }
    if (!change_.has(Role::kA)) return;
    if (config().type == AdapterType::kDora) adapter_.report_missing(path_, Role::kMagnitude);
    if (config().lora_bias) adapter_.report_missing(path_, Role::kBBias);
  }

  // The rows are put in the order of their ids.
  void settle_rows() {
    const std::vector<int64_t>* ids = config().token_indices_of(path_);
    const LazyTensor rows = change_.at(Role::kRows);
    if (ids == nullptr || std::ssize(*ids) != rows.rows() ||
        std::set(ids->begin(), ids->end()).size() != ids->size()) {
      report(Severity::kError, Role::kRows,
             fmt::format("has {} rows, and trainable_token_indices does not list as many different ids; use "
                         "the adapter's own config",
                         rows.rows()));
      change_.tensors.erase(Role::kRows);
      return;
    }
    const auto [sorted, order] = upload(*ids, at::kCPU).sort();
    change_.row_ids.assign(sorted.data_ptr<int64_t>(), sorted.data_ptr<int64_t>() + sorted.numel());
    change_.tensors[Role::kRows] = LazyTensor::from(rows.read().index_select(0, order));
  }

  StoredAdapter& adapter_;
  const std::string& path_;
  LazyChange& change_;
};

// The first tensor that an adapter of this type has on each of its targets.
Role first_role(const StoredAdapter& adapter) {
  return adapter.config->type == AdapterType::kSsf ? Role::kScale : Role::kA;
}

// Nemotron-H has only one kind of layer in a block, and Granite 4 has attention in a few scattered blocks and
// Mamba-2 in the others. Tensors that only some pipeline stages saved lie in neighbouring blocks.
bool may_take_turns_with_mamba(const StoredAdapter& adapter, const std::string& before, int64_t blocks,
                               const std::string& after) {
  if (after.starts_with(".mixer.") || after.starts_with(".mamba.")) return true;
  if (!after.starts_with(".self_attn.")) return false;
  const auto has = [&](int64_t block, const std::string& name) {
    return adapter.spec.changes.contains(fmt::format("{}{}{}", before, block, name));
  };
  int64_t count = 0;
  for (int64_t block = 0; block < blocks; ++block) {
    if (!has(block, after) && has(block, ".mamba.in_proj")) return true;
    if (has(block, after) && has(block + 1, after)) return false;
    count += has(block, after) ? 1 : 0;
  }
  return count > 1 && 2 * count <= blocks;
}

// Whether some families leave this layer out of some blocks, as the adapter seems to.
bool may_be_absent(const StoredAdapter& adapter, const std::string& before, int64_t layer,
                   const std::string& after) {
  const auto has = [&](int64_t block, const std::string& name) {
    return adapter.spec.changes.contains(fmt::format("{}{}{}", before, block, name));
  };
  // A hybrid has attention in every fourth block, and a gated delta net in the others.
  constexpr int64_t kPeriod = 4;
  if (after.starts_with(".linear_attn.")) return true;
  if (after.starts_with(".ple.")) return true;  // Qwen4 reads n-grams in a few blocks.
  bool is_hybrid = after.starts_with(".self_attn.") && has(kPeriod - 1, after);
  for (int64_t block = 0; block <= kPeriod; ++block)
    is_hybrid = is_hybrid && (block == kPeriod - 1 || !has(block, after));
  // Gemma 4 shares keys and values between blocks, and may have no v_proj in every sixth.
  const std::string own = fmt::format("{}{}.", before, layer);
  const auto next = adapter.spec.changes.lower_bound(own);
  const bool has_others = next != adapter.spec.changes.end() && next->first.starts_with(own);
  const bool is_shared =
      after.ends_with(".v_proj") ? has_others || layer % 6 == 5 : after.ends_with(".k_proj") && has_others;
  // LFM2 has a convolution in place of attention in most blocks, and may have experts in place of the MLP.
  const bool is_lfm =
      after.starts_with(".conv.") || (after.starts_with(".feed_forward.w") && (has_others || has(0, after)));
  return is_hybrid || is_shared || is_lfm;
}

// By the rest of a path after its block's number, the blocks that have it.
using BlocksByName = std::map<std::string, std::set<int64_t>>;

// Whether the block has a layer that never lies beside `name`, as a shared expert does not beside a dense
// MLP.
bool is_of_another_kind(const BlocksByName& blocks, int64_t layer, const std::string& name) {
  const std::set<int64_t>& own = blocks.at(name);
  return std::ranges::any_of(blocks, [&](const auto& other) {
    return other.second.contains(layer) &&
           std::ranges::none_of(other.second, [&](int64_t block) { return own.contains(block); });
  });
}

// Without the model, a layer is taken to exist if some block has its like and a later block has any.
void check_for_gaps(StoredAdapter& adapter) {
  constexpr int64_t kMostLayers = 4096;
  const bool has_experts = std::ranges::any_of(
      adapter.spec.targets(), [](const std::string& path) { return fused_parameter(path).has_value(); });
  std::map<std::string, int64_t> layers;  // By what precedes the number: a vision tower has its own.
  std::set<std::pair<std::string, std::string>> around_number;
  std::map<std::string, BlocksByName> blocks;
  for (const std::string& path : adapter.spec.targets()) {
    const std::optional<int64_t> layer = layer_of(path);
    const size_t at = layer ? path.find(fmt::format(".{}.", *layer)) : std::string::npos;
    if (at == std::string::npos || fused_parameter(path)) continue;
    const std::string before = path.substr(0, at + 1);
    const std::string after = path.substr(path.find('.', at + 1));
    blocks[before][after].insert(*layer);
    // Blocks with experts may alternate with dense ones.
    if (has_experts && !covers_path(path, "self_attn")) continue;
    layers[before] = std::clamp(*layer + 1, layers[before], kMostLayers);
    around_number.emplace(before, after);
  }
  const size_t known = adapter.problems.size();
  for (const auto& [before, after] : around_number) {
    if (may_take_turns_with_mamba(adapter, before, layers[before], after)) continue;
    for (int64_t layer = 0; layer < layers[before]; ++layer) {
      const std::string path = fmt::format("{}{}{}", before, layer, after);
      if (adapter.config->is_target(path) && !adapter.config->is_saved(path) &&
          !may_be_absent(adapter, before, layer, after) && !is_of_another_kind(blocks[before], layer, after))
        adapter.report_missing(path, first_role(adapter));
    }
  }
  for (Problem& problem : std::span(adapter.problems).subspan(known)) {
    problem.is_guess = true;
    problem.message += ". If the model has no such layer, `peftrun inspect-adapter --base MODEL` will tell";
  }
}

// Where an embedding of this name lies, in the first family that has one.
std::string usual_path(const std::string& name) {
  for (const Family& family : all_families()) {
    if (family.names.embedding == name) return std::string(family.names.prefix) + name;
  }
  return name;
}

void check_listed_names(StoredAdapter& adapter) {
  const auto has_tensor = [&](const auto& matches) {
    return adapter.tensors.empty() ||
           std::ranges::any_of(adapter.names, [&](const auto& entry) { return matches(entry.first.first); });
  };
  for (const std::string& name :
       std::set(adapter.config->target_names.begin(), adapter.config->target_names.end())) {
    if (adapter.spec.changes.contains(name)) continue;
    if (has_tensor([&](const std::string& path) { return ends_path(path, name); })) continue;
    adapter.report(
        Severity::kWarning, "",
        fmt::format("target_modules lists '{}', and no tensor is for such a layer. It is a typing "
                    "mistake, another family's name, or those tensors are lost; --base tells which",
                    name));
  }
  const bool has_rows =
      std::ranges::any_of(adapter.names, [](const auto& entry) { return entry.first.second == Role::kRows; });
  if (!has_rows && !adapter.config->token_indices.empty())
    adapter.report_missing(usual_path("embed_tokens"), Role::kRows);
  for (const std::string& name : adapter.config->modules_to_save) {
    if (is_embedding_or_head_path(name) &&
        !has_tensor([&](const std::string& path) { return ends_path(path, name); })) {
      adapter.report_missing(usual_path(name), Role::kSaved);
    }
  }
}

void check_effect(StoredAdapter& adapter) {
  const auto is_all = [](const LazyChange& change, Role role, float value) {
    return !change.has(role) ||
           change.at(role).has_same_values(LazyTensor::filled(change.at(role).shape, value));
  };
  const std::vector<std::string> targets = adapter.spec.targets();
  std::vector<std::string> idle = targets;
  std::erase_if(idle, [&](const std::string& path) {
    const LazyChange& change = adapter.spec.changes.at(path);
    const bool has_no_update =
        is_all(change, Role::kB, 0) || is_all(change, Role::kA, 0) || (adapter.config && change.alpha == 0);
    return !has_no_update || !is_all(change, Role::kScale, 1) || !is_all(change, Role::kShift, 0);
  });
  if (idle.empty()) return;
  const std::string which =
      idle.size() == targets.size()
          ? "every layer"
          : fmt::format("{} of {} layers, such as {},", idle.size(), targets.size(), idle.front());
  adapter.report(
      Severity::kWarning, "",
      fmt::format("the update of {} is all zero and has no effect. It was saved before training, or got no "
                  "gradient; check the run's first and last loss",
                  which));
}

// The type and the commonest rank, as the tensors show them.
void settle_spec(StoredAdapter& adapter) {
  AdapterSpec& spec = adapter.spec;
  std::map<int64_t, int64_t> ranks;
  for (const auto& [path, change] : spec.changes) {
    if (change.has(Role::kA)) ++ranks[change.at(Role::kA).rows()];
    if (change.has(Role::kMagnitude) && spec.type == AdapterType::kLora) spec.type = AdapterType::kDora;
    if (change.has(Role::kScale)) spec.type = AdapterType::kSsf;
  }
  if (!ranks.empty())
    spec.rank = std::ranges::max_element(ranks, {}, [](const auto& entry) { return entry.second; })->first;
  if (!adapter.config) return;
  const PeftConfig& config = *adapter.config;
  if (spec.type == AdapterType::kLora) spec.type = config.type;
  if (ranks.contains(config.rank) || (ranks.empty() && config.type != AdapterType::kSsf))
    spec.rank = config.rank;
  spec.alpha = config.alpha;
  if (spec.rank != config.rank) {  // No module has the config's rank, so a typical one speaks for all.
    const auto typical = std::ranges::find_if(spec.changes, [&](const auto& entry) {
      return entry.second.has(Role::kA) && entry.second.at(Role::kA).rows() == spec.rank;
    });
    if (typical != spec.changes.end()) spec.alpha = typical->second.alpha;
  }
  spec.rslora = config.rslora;
  spec.dropout = config.dropout;
}

}  // namespace

void settle_and_check(StoredAdapter& adapter) {
  for (auto& [path, change] : adapter.spec.changes) ModuleCheck(adapter, path, change).run();
  settle_spec(adapter);
  if (adapter.config) {
    check_for_gaps(adapter);
    check_listed_names(adapter);
  }
  if (adapter.is_sound()) check_effect(adapter);
}

std::string describe_misshapen(at::IntArrayRef shape, const std::string& expected) {
  const char* cause = "The base or the config is another adapter's; use its own";
  if (c10::multiply_integers(shape) == 0) {
    cause =
        "It was saved from ZeRO-3 or FSDP shards that were not gathered, so its values are lost; save it "
        "again from a checkpoint, gathered";
  } else if (shape.size() == 1 && expected.find(',') != std::string::npos) {
    cause = "It is a flat FSDP shard that was not gathered; save it again from the full state dict";
  }
  return fmt::format("has shape {}, but should have {}. {}", format_shape(shape), expected, cause);
}

}  // namespace peftrun
