#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/files.hpp"
#include "hub/hub.hpp"

namespace peftrun::hub {

// One repository's part of the cache, in huggingface_hub's layout:
//
//   models--OWNER--NAME/blobs/ETAG              a file's bytes
//                       snapshots/COMMIT/FILE   a relative link to a blob
//                       refs/REVISION           the commit that a branch or a tag last had
//                       .no_exist/COMMIT/FILE   empty: the commit has no such file
//                       .listings/COMMIT        peftrun's own: a data set's files, one on each line
//   .locks/models--OWNER--NAME/ETAG.lock
//
// A data set's folder starts with datasets--.
// Callers check the names that they pass (names.hpp). Failures throw fs::filesystem_error.
class RepoCache {
 public:
  RepoCache(const fs::path& cache, const std::string& id, RepoKind kind);

  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  fs::path blob(const std::string& name) const { return folder_ / "blobs" / name; }
  fs::path lock_file(const std::string& name) const { return locks_ / (name + ".lock"); }

  std::optional<std::string> commit_of(const std::string& revision) const;
  bool has(const std::string& commit, const std::string& file) const;
  bool known_absent(const std::string& commit, const std::string& file) const;
  std::optional<std::vector<std::string>> listing(const std::string& commit) const;

  // Call it under the blob's lock.
  void link(const std::string& commit, const std::string& file, const std::string& blob_name) const;

  // These only serve later runs, so they do not fail on a read-only cache.
  void record_revision(const std::string& revision, const std::string& commit) const;
  void record_absent(const std::string& commit, const std::string& file) const;
  void record_listing(const std::string& commit, const std::vector<std::string>& files) const;

 private:
  fs::path folder_;
  fs::path locks_;
};

}  // namespace peftrun::hub
