#include "core/files/staged_folder.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/files/folders.hpp"
#include "core/files/written_files.hpp"

namespace peftrun {

StagedFolder::StagedFolder(const fs::path& path, bool overwrite) {
  check_writable_folder(path);
  path_ = fs::weakly_canonical(fs::absolute(path));
  if (!path_.has_filename()) path_ = path_.parent_path();
  const bool exists = fs::exists(path_);
  temporary_ =
      (exists ? path_ : path_.parent_path()) / fmt::format(".{}.peftrun-staging", path_.filename().string());
  if (!exists) return;
  path_lock_ = lock_folder(path_);
  const auto is_leftover = [&](const fs::path& entry) { return entry == temporary_; };
  if (!overwrite && !std::ranges::all_of(entries_of(path_), is_leftover)) {
    throw InputError("{}: it is not empty; choose another folder, or pass --overwrite if the command has it",
                     path.string());
  }
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  if (temporary_lock_.get() >= 0) fs::remove_all(temporary_, ignored);
}

void StagedFolder::begin() {
  fs::create_directories(temporary_);
  temporary_lock_ = lock_folder(temporary_);
  for (const fs::path& stale : entries_of(temporary_)) fs::remove_all(stale);
}

void StagedFolder::commit(const std::string& first, const std::string& last) {
  sync_folder(temporary_);
  if (!fs::exists(path_)) {
    fs::rename(temporary_, path_);
    temporary_lock_ = Descriptor();
    return sync_folder(path_.parent_path());
  }
  if (path_lock_.get() < 0) path_lock_ = lock_folder(path_);  // It has appeared since.
  const auto move_in = [&](const std::string& name) {
    if (name.empty()) return;
    set_aside(path_, name);
    fs::rename(temporary_ / name, path_ / name);
  };
  move_in(first);
  for (const fs::path& entry : entries_of(temporary_)) {
    if (entry.filename() != last) move_in(entry.filename());
  }
  sync_folder(path_);
  move_in(last);
  fs::remove(temporary_);
  temporary_lock_ = Descriptor();
  sync_folder(path_);
}

}  // namespace peftrun
