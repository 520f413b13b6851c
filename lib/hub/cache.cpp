#include "hub/cache.hpp"

#include <fcntl.h>

#include <fstream>
#include <utility>

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

std::string folder_name(std::string id, RepoKind kind) {
  if (const size_t slash = id.find('/'); slash != std::string::npos) id.replace(slash, 1, "--");
  return (kind == RepoKind::kDataset ? "datasets--" : "models--") + id;
}

// Readers take no lock. Processes on two hosts can have the same id, so that alone cannot name the stage.
void replace_file(const fs::path& path, std::string_view content) {
  fs::create_directories(path.parent_path());
  const StagedFile staged(with_unique_suffix(path.string(), "tmp"), content);
  fs::rename(staged.temporary_path(), path);
}

void copy_whole(const fs::path& from, const fs::path& to) {
  const fs::path stage = with_unique_suffix(from.string(), "incomplete");
  try {
    fs::copy_file(from, stage);
    fs::rename(stage, to);
  } catch (const fs::filesystem_error&) {
    std::error_code ignored;
    fs::remove(stage, ignored);
    throw;
  }
}

}  // namespace

RepoCache::RepoCache(const HubSettings& settings, const std::string& id, RepoKind kind)
    : settings_(settings),
      folder_(fs::current_path() / settings.cache / folder_name(id, kind)),
      locks_(folder_.parent_path() / ".locks" / folder_name(id, kind)) {}

std::optional<std::string> RepoCache::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  if (!fs::is_regular_file(ref)) return std::nullopt;
  std::string commit(trim(read_file(ref)));
  if (!is_commit(commit)) return std::nullopt;
  return commit;
}

bool RepoCache::has(const std::string& commit, const std::string& file) const {
  return fs::is_regular_file(snapshot(commit) / file);
}

bool RepoCache::known_absent(const std::string& commit, const std::string& file) const {
  return fs::is_regular_file(folder_ / ".no_exist" / commit / file);
}

// huggingface_hub makes its lists readable only by their owner. Another user's counts as absent.
std::optional<Tree> RepoCache::tree(const std::string& commit) const try {
  return parse_cached_tree(read_file(folder_ / "trees" / (commit + ".json")));
} catch (const InputError&) {
  return std::nullopt;
}

std::set<std::string> RepoCache::commits() const {
  std::set<std::string> commits;
  std::error_code ignored;
  for (const fs::path& path : fs::directory_iterator(folder_ / "snapshots", ignored)) {
    if (is_commit(path.filename().string())) commits.insert(path.filename());
  }
  return commits;
}

void RepoCache::link(const std::string& commit, const std::string& file, const std::string& blob_name,
                     bool is_new) const {
  if (has(commit, file)) return;
  const fs::path path = snapshot(commit) / file;
  fs::create_directories(path.parent_path());
  if (fs::is_symlink(path) && !fs::exists(path)) fs::remove(path);
  if (settings_.uses_symlinks) {
    std::error_code error;
    fs::create_symlink(blob(blob_name).lexically_relative(path.parent_path()), path, error);
    if (!error || has(commit, file)) return;
    if (settings_.warns_of_no_symlinks && !std::exchange(has_warned_of_links_, true)) {
      log::warn(
          "{}: cannot make symbolic links there ({}), so each revision keeps its own copy of a file; "
          "HF_HUB_DISABLE_SYMLINKS_WARNING=1 hides this",
          folder_.string(), error.message());
    }
  }
  if (is_new) {
    fs::rename(blob(blob_name), path);
  } else {
    copy_whole(blob(blob_name), path);
  }
}

void RepoCache::record_revision(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  try {
    replace_file(folder_ / "refs" / revision, commit);
  } catch (const std::runtime_error& error) {
    log::warn("offline runs will not know that '{}' is commit {}: {}", revision, commit, error.what());
  }
}

void RepoCache::record_tree(const std::string& commit, const Tree& tree) const {
  if (!is_cacheable(tree)) return;
  try {
    replace_file(folder_ / "trees" / (commit + ".json"), format_cached_tree(tree));
  } catch (const std::runtime_error& error) {
    log::warn("offline runs will not know which files commit {} has: {}", commit, error.what());
  }
}

void RepoCache::link_unchanged(const std::string& older, const std::string& commit) const {
  if (!settings_.uses_symlinks) return;
  for (const auto& [file, entry] : tree(commit).value_or(Tree())) {
    if (!is_inner_path(file)) continue;
    std::error_code ignored;
    const fs::path target = fs::read_symlink(snapshot(older) / file, ignored);
    if (target.filename() != entry.blob_name() || !has(older, file)) continue;
    const fs::path path = snapshot(commit) / file;
    fs::create_directories(path.parent_path(), ignored);
    fs::create_symlink(target, path, ignored);
  }
}

void RepoCache::tag() const {
  const fs::path path = folder_.parent_path() / "CACHEDIR.TAG";
  if (fs::exists(path)) return;
  std::ofstream(path) << "Signature: 8a477f597d28d172789f06886806bc55\n# See https://bford.info/cachedir/\n";
}

void RepoCache::record_absent(const std::string& commit, const std::string& file) const {
  const fs::path mark = folder_ / ".no_exist" / commit / file;
  std::error_code ignored;
  fs::create_directories(mark.parent_path(), ignored);
  const Descriptor created(::open(mark.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
}

}  // namespace peftrun::hub
