#include "job/job_files.hpp"

#include <algorithm>
#include <ranges>

#include "adapter/peft/stored_adapter.hpp"
#include "adapter/peft/trained_base.hpp"
#include "config/config.hpp"
#include "config/objectives.hpp"
#include "config/sections/model.hpp"
#include "config/sections/tokenizer.hpp"
#include "core/console/log.hpp"
#include "hub/model_or_adapter.hpp"
#include "hub/recorded_commit.hpp"
#include "text/tokenizer/tokenizer_stack.hpp"

namespace peftrun {
namespace {

// Puts the adapter's base in its place.
void move_to_base_adapters(ModelConfig& model, const fs::path& folder) {
  const PeftConfig adapter = PeftConfig::read(folder / kAdapterConfigFile);
  if (adapter.base.empty()) {
    throw InputError(
        "{}: it is an adapter whose config names no base; give the base as model.path, and this in "
        "model.base_adapters, or to generate, give it with --base",
        folder.string());
  }
  log::info("{} is an adapter, so the base is {}, with that adapter frozen on it", model.path, adapter.base);
  // A hub id with a revision has no spelling in the list, so its snapshot stands for it.
  model.base_adapters.insert(model.base_adapters.begin(),
                             model.revision == "main" ? model.path : folder.string());
  model.path = locate_base(adapter.base, folder);
  model.revision = "main";
}

}  // namespace

JobFiles::JobFiles(Config& config, const std::optional<std::string>& adapter, World& world,
                   const std::string& commit)
    : world_(world) {
  constexpr int kLongestChain = 16;
  ModelConfig& model = *config.model;
  for (const std::string& earlier : model.base_adapters)
    base_adapters_.push_back(fetch_on_each_host({earlier, "", Content::kAdapter}));
  if (adapter) adapter_ = fetch_on_each_host({*adapter, "", Content::kAdapter});
  for (int depth = 0;; ++depth) {
    model_ = {model.path, model.revision, Content::kConfig};
    model_.revision = world.from_root(world.phase("check", [&] {
      if (!world.is_root() || fs::is_directory(model.path)) return model.revision;
      if (depth == 0 && !commit.empty()) return revision_for(commit, model_, hub_);
      if (depth == 0 && config.origins.contains("model.revision")) return model.revision;
      return revision_for(commit_in_adapters(model.path), model_, hub_);
    }));
    model_config_ = fetch_on_each_host(
        model_, [&](const std::string& resolved) { return fetch_model_or_adapter(hub_, model_, resolved); });
    const bool is_adapter = world.phase("check", [&] { return is_adapter_folder(model_config_); });
    world.check_same("model", is_adapter ? "adapter" : "model");
    if (!is_adapter) break;
    world.phase("check", [&] {
      if (depth == kLongestChain)
        throw InputError("{}: adapters name each other as their base; give a model as model.path",
                         model.path);
      move_to_base_adapters(model, model_config_);
    });
    base_adapters_.insert(base_adapters_.begin(), model_config_);
  }
}

void JobFiles::find_teacher(const Config& config) {
  const std::optional<TeacherConfig> teacher = needs_of(config).teacher;
  if (!teacher) return;
  Config own;
  own.model->path = teacher->path.value_or(model_.path_or_id);
  if (teacher->revision || own.model->path == model_.path_or_id) {
    own.model->revision = teacher->revision.value_or(model_.revision);
    own.origins["model.revision"] = describe_key(config.origins, "distill.teacher_revision");
  }
  teacher_ = std::make_unique<JobFiles>(own, teacher->adapter, world_);
}

// That of the newest adapter which names this base and a revision of it.
std::string JobFiles::commit_in_adapters(const std::string& base) const {
  std::vector<fs::path> folders = base_adapters_;
  if (adapter_) folders.push_back(*adapter_);
  for (const fs::path& folder : folders | std::views::reverse) {
    if (!fs::exists(folder / kAdapterConfigFile)) continue;  // Reading the adapter reports that.
    const PeftConfig config = PeftConfig::read(folder / kAdapterConfigFile);
    if (config.base == base && !config.revision.empty()) return config.revision;
  }
  return {};
}

std::vector<fs::path> JobFiles::fetch_tokenizer(const TokenizerConfig& config) {
  const Content content = config.tekken ? Content::kTekken : Content::kTokenizer;
  if (config.path) return {fetch_on_each_host({*config.path, "", content})};
  if (config.tekken) return {fetch_on_each_host({model_.path_or_id, model_.revision, content})};
  std::vector<fs::path> folders = base_adapters_;
  if (adapter_) folders.push_back(*adapter_);
  if (world_.root_says(std::ranges::any_of(folders, has_whole_tokenizer))) return folders;
  folders.insert(folders.begin(),
                 fetch_on_each_host({model_.path_or_id, model_.revision, Content::kTokenizer}));
  return world_.root_says(std::ranges::any_of(folders, has_vocabulary_file)) ? folders
                                                                             : std::vector<fs::path>();
}

fs::path JobFiles::fetch_weights() {
  return fetch_on_each_host({model_.path_or_id, model_.revision, Content::kModel});
}

fs::path JobFiles::fetch_on_each_host(const Location& location,
                                      const std::function<fs::path(const std::string& commit)>& fetch) {
  const std::string commit = world_.from_root(
      world_.phase("check", [&] { return world_.is_root() ? hub_.resolve(location) : std::string(); }));
  const int leader = world_.host_leader(world_.rank());
  const std::string folder =
      world_.phase("check", [&] { return leader == world_.rank() ? fetch(commit).string() : std::string(); });
  return world_.exchange(folder)[leader];
}

fs::path JobFiles::fetch_on_each_host(const Location& location) {
  return fetch_on_each_host(location,
                            [&](const std::string& commit) { return hub_.fetch(location, commit); });
}

}  // namespace peftrun
