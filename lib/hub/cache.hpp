#pragma once

#include <optional>
#include <set>
#include <string>

#include "core/files/files.hpp"
#include "hub/hub.hpp"
#include "hub/tree.hpp"

namespace peftrun::hub {

// One repository's part of the cache, in huggingface_hub's layout:
//
//   models--OWNER--NAME/blobs/ETAG              a file's bytes
//                       snapshots/COMMIT/FILE   a relative link to a blob, or without links, the blob itself
//                       refs/REVISION           the commit that a branch or a tag last had
//                       .no_exist/COMMIT/FILE   empty: the commit has no such file
//                       trees/COMMIT.json       the commit's files, downloaded or not
//   .locks/models--OWNER--NAME/ETAG.lock
//   CACHEDIR.TAG
//
// A data set's folder starts with datasets--.
// Callers check the names that they pass (names.hpp). Failures throw fs::filesystem_error.
class RepoCache {
 public:
  RepoCache(const HubSettings& settings, const std::string& id, RepoKind kind);

  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  fs::path blob(const std::string& name) const { return folder_ / "blobs" / name; }
  fs::path lock_file(const std::string& name) const { return locks_ / (name + ".lock"); }

  std::optional<std::string> commit_of(const std::string& revision) const;
  bool has(const std::string& commit, const std::string& file) const;
  bool known_absent(const std::string& commit, const std::string& file) const;
  std::optional<Tree> tree(const std::string& commit) const;
  // The commits that have a snapshot, in order.
  std::set<std::string> commits() const;

  // Call it under the blob's lock. Without links, a blob that `is_new` moves, and any other is copied, since
  // links may lead to it.
  void link(const std::string& commit, const std::string& file, const std::string& blob_name,
            bool is_new) const;

  // These only serve later runs, so they do not fail on a read-only cache.
  void record_revision(const std::string& revision, const std::string& commit) const;
  void record_absent(const std::string& commit, const std::string& file) const;
  void record_tree(const std::string& commit, const Tree& tree) const;
  // Gives `commit` the files of the snapshot `older` that its list shows to be unchanged.
  void link_unchanged(const std::string& older, const std::string& commit) const;
  // Tells backup tools that they may skip the cache.
  void tag() const;

 private:
  const HubSettings& settings_;
  fs::path folder_;
  fs::path locks_;
  mutable bool has_warned_of_links_ = false;
};

}  // namespace peftrun::hub
