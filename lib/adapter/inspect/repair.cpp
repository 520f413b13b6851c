#include "adapter/inspect/repair.hpp"

#include <algorithm>
#include <charconv>

#include "adapter/peft/adapter_writer.hpp"
#include "adapter/peft/trained_base.hpp"
#include "core/console/log.hpp"
#include "core/files/home_folder.hpp"
#include "core/files/small_file.hpp"
#include "core/files/staged_folder.hpp"
#include "model/weights/expert_paths.hpp"
#include "text/chat/template_files.hpp"
#include "text/tokenizer/tokenizer_stack.hpp"

namespace peftrun {
namespace {

// Returns whether it set alpha.
bool apply_setting(const std::string& setting, AdapterSpec& spec, BaseName& base) {
  const size_t equals = setting.find('=');
  const std::string key = setting.substr(0, equals);
  const std::string value = equals == std::string::npos ? "" : setting.substr(equals + 1);
  double alpha = 0;
  const char* const end = value.data() + value.size();
  if (key == "alpha" && std::from_chars(value.data(), end, alpha).ptr == end && alpha > 0 &&
      std::isfinite(alpha)) {
    spec.alpha = alpha;
    for (auto& [path, change] : spec.changes) change.alpha = alpha;
    return true;
  }
  if (key == "rslora" && (value == "true" || value == "false")) {
    spec.rslora = value == "true";
  } else if (key == "base" && !value.empty()) {
    base = {abbreviate_home(value), "", base.spec};
  } else {
    throw InputError("--set {}: give alpha=NUMBER, rslora=true or false, or base=MODEL", setting);
  }
  return false;
}

}  // namespace

void repair_adapter(const StoredAdapter& adapter, const fs::path& folder,
                    std::span<const std::string> settings, const ModelSpec* model) {
  const auto lost = std::ranges::find(adapter.problems, Problem::Severity::kError, &Problem::severity);
  if (lost != adapter.problems.end())
    throw InputError("--repair mends only names and the config, and invents no values. {}", lost->message);

  if (model == nullptr && std::ranges::any_of(adapter.spec.targets(), is_expert_path))
    throw InputError(
        "--repair needs --base for an adapter on experts, since PEFT finds them by the model's own names");
  if (model == nullptr && adapter.may_have_saved_names())
    throw InputError(
        "--repair needs --base for names with 'language_model.model', which are right in Llama 4 and "
        "outdated in other families");
  AdapterSpec spec = model == nullptr ? adapter.spec : transpose_whole_weights(adapter.spec, *model);
  BaseName base{adapter.config ? adapter.config->base : "", adapter.config ? adapter.config->revision : "",
                model};
  bool has_alpha = false;
  for (const std::string& setting : settings) has_alpha = apply_setting(setting, spec, base) || has_alpha;
  if (!has_alpha && spec.rank > 0) {
    if (!adapter.config)
      throw InputError("{} is missing, and the tensors do not give alpha; add --set alpha=N",
                       kAdapterConfigFile);
    const auto other_rank = std::ranges::find_if(spec.changes, [&](const auto& entry) {
      const auto& [path, change] = entry;
      return change.has(Role::kA) && change.at(Role::kA).rows() != adapter.config->rank_of(path);
    });
    if (other_rank != spec.changes.end()) {
      const auto& [path, change] = *other_rank;
      const int64_t rank = change.at(Role::kA).rows();
      log::warn(
          "{} has rank {} where the config says {}, and keeps the config's scale of {:.4g}; if the config is "
          "another adapter's, give the right alpha with --set alpha=N",
          path, rank, adapter.config->rank_of(path), lora_scale(change.alpha, spec.rslora, rank));
    }
  }
  spec.tied_embeddings =
      adapter.config && (adapter.config->ties_weights || adapter.config->token_indices.contains(""));

  for (auto& [path, change] : spec.changes) change.rslora = spec.rslora;
  StagedFolder copy(folder, /*overwrite=*/false);
  copy.begin();
  for (StagedFile& file : stage_adapter(copy.temporary_path(), spec, base, Alphas::kAsPattern)) file.commit();
  TokenizerFileSet companions = read_tokenizer_files(adapter.folder);
  choose_templates(std::nullopt, "", adapter.folder, companions);  // Named templates move into the settings.
  for (const char* name : {kRunRecordFile, "README.md", "generation_config.json"}) {
    if (fs::exists(adapter.folder / name)) companions[name] = read_small_file(adapter.folder / name);
  }
  for (const auto& [name, content] : companions) StagedFile(copy.temporary_path() / name, content).commit();
  StoredAdapter written = StoredAdapter::read(copy.temporary_path());
  if (model != nullptr) written.check_fit(*model);
  written.require_sound();
  copy.commit();
}

}  // namespace peftrun
