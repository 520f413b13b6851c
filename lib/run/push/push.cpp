#include "run/push/push.hpp"

#include <vector>

#include "core/files/small_file.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"
#include "core/version.hpp"
#include "hub/names.hpp"
#include "hub/upload/target_repo.hpp"
#include "run/file_names.hpp"
#include "run/push/local_paths.hpp"

namespace peftrun {
namespace {

std::string some_of(const std::set<std::string>& names) {
  constexpr size_t kShown = 12;
  std::vector<std::string> shown(names.begin(), names.end());
  if (shown.size() <= kShown) return join(shown);
  shown.resize(kShown);
  return fmt::format("{} and {} more", join(shown), names.size() - kShown);
}

std::string file_list(const std::vector<hub::LocalFile>& opened, const PushedFiles& files) {
  std::string text;
  for (const hub::LocalFile& file : opened)
    text += fmt::format("  {:>10}  {}\n", format_bytes(file.size()), file.name());
  return files.left_out.empty() ? text : fmt::format("{}Left out: {}\n", text, some_of(files.left_out));
}

void check_visibility(const hub::TargetRepo& repo, const PushRequest& request, const PushedFiles& files) {
  if (repo.is_public() && !request.is_public)
    throw InputError("{} is public, so nothing was uploaded; pass --public, or give another name", repo.id());
  if (repo.is_public() || !request.is_public) return;
  std::set<std::string> others = repo.files();
  std::erase_if(others, [&](const std::string& name) {
    return name == ".gitattributes" || files.names.contains(name) || is_loaded_file(name, files.is_adapter);
  });
  if (others.empty()) return;
  throw InputError(
      "{} is private, and --public would also publish {}; give another name, or make it public yourself at "
      "{}/settings",
      repo.id(), some_of(others), repo.address());
}

// An earlier upload's shards or chat template would be loaded with this one.
std::set<std::string> outdated_files(const hub::TargetRepo& repo, const PushedFiles& files) {
  std::set<std::string> outdated;
  for (const std::string& name : repo.files()) {
    if (is_loaded_file(name, files.is_adapter)) {
      if (!files.names.contains(name)) outdated.insert(name);
    } else if (is_loaded_file(name, !files.is_adapter) && name != "config.json") {
      throw InputError("{} holds {} ({}), which loaders would mix up with this upload; give another name",
                       repo.id(), files.is_adapter ? "a model" : "an adapter", name);
    }
  }
  return outdated;
}

}  // namespace

std::string push_folder(const PushRequest& request) {
  if (!hub::is_repo_id(request.repo))
    throw InputError(
        "'{}' is not a repository's id; give OWNER/NAME or NAME, of letters, digits, '-', '_' and '.'",
        request.repo);
  const fs::path folder = request.folder;
  const PushedFiles files = PushedFiles::of(folder);
  std::vector<hub::LocalFile> opened;
  opened.reserve(files.names.size());
  for (const std::string& name : files.names) opened.emplace_back(folder, name);
  warn_of_local_paths(folder, files);
  const char* const kind = files.is_adapter ? "adapter" : "model";
  const char* const visibility = request.is_public ? "public" : "private";
  if (request.is_dry_run)
    return fmt::format("This {} would go to {} ({}):\n{}", kind, request.repo, visibility,
                       file_list(opened, files));

  hub::HubApi api(HubSettings::from_environment());
  if (files.names.contains(kModelCardFile))
    hub::check_model_card(api, read_small_file(folder / kModelCardFile));
  hub::TargetRepo repo(api, request.repo, request.is_public);
  check_visibility(repo, request, files);
  const std::set<std::string> outdated = outdated_files(repo, files);
  const int64_t changes =
      repo.commit(opened, outdated, fmt::format("Upload the {} with peftrun {}", kind, version()));
  std::string summary = fmt::format("The {} is {}at {} ({}):\n{}", kind, changes == 0 ? "already " : "",
                                    repo.address(), visibility, file_list(opened, files));
  if (!outdated.empty())
    summary += fmt::format("Removed, as part of an earlier {}: {}\n", kind, some_of(outdated));
  if (request.is_public && !repo.is_public()) {
    repo.make_public();
    summary += "The repository was private, and is now public with its earlier commits.\n";
  }
  return summary;
}

}  // namespace peftrun
