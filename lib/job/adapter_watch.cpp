#include "job/adapter_watch.hpp"

#include "core/error.hpp"
#include "core/files/file_digest.hpp"
#include "core/sha256.hpp"

namespace peftrun {
namespace {

bool is_same_file(const struct stat& one, const struct stat& other) {
  return one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

}  // namespace

// Unlike the time of modification, that of the last change cannot be set back.
bool AdapterWatch::File::has_other_content(const struct stat& now) const {
  const bool is_untouched = is_same_file(now, status) && now.st_ctim.tv_sec == status.st_ctim.tv_sec &&
                            now.st_ctim.tv_nsec == status.st_ctim.tv_nsec;
  return !is_untouched && file_digest(path) != digest;
}

void AdapterWatch::add(const fs::path& file) {
  File& added = files_.emplace_back(File{.path = file});
  ::stat(file.c_str(), &added.status);
  added.digest = file_digest(file);
}

std::string AdapterWatch::fingerprint() const {
  Sha256 hash;
  for (const File& file : files_) hash.add(file.digest);
  return hash.finish();
}

void AdapterWatch::require_intact() const {
  for (const File& file : files_) {
    struct stat now{};
    if (::stat(file.path.c_str(), &now) != 0 || !is_same_file(now, file.status) ||
        !file.has_other_content(now))
      continue;
    throw RunError(
        "{}: it was written over while this run was using it, so nothing more was saved; put it back, and "
        "the same command resumes",
        file.path.string());
  }
}

std::optional<fs::path> AdapterWatch::replaced() const {
  for (const File& file : files_) {
    struct stat now{};
    if (::stat(file.path.c_str(), &now) == 0 && file.has_other_content(now)) return file.path;
  }
  return std::nullopt;
}

}  // namespace peftrun
