#pragma once

#include <memory>
#include <optional>
#include <string>

#include "hub/cache.hpp"
#include "hub/hub.hpp"
#include "hub/remote.hpp"

namespace peftrun::hub {

// A branch, a tag or a commit of one repository. Once resolved it stays at that commit, so a branch that
// moves during a run cannot mix the files of two. Failures of the cache throw fs::filesystem_error.
class Revision {
 public:
  // Throws InputError for a bad name, or if there is no cache.
  Revision(RepoKind kind, const std::string& id, std::string name, const HubSettings& settings);

  const std::string& id() const { return id_; }
  const std::string& name() const { return name_; }
  const HubSettings& settings() const { return settings_; }
  const RepoCache& cache() const { return cache_; }

  // Null when offline, and why_offline() then gives the reason.
  RemoteRepo* remote() { return remote_ ? &*remote_ : nullptr; }
  std::string why_offline() const;
  // The variable that turned the network off; empty if none did.
  const std::string& offline_by() const { return offline_by_; }

  // Before resolve() or pin(), the one that the cache last saw.
  const std::optional<std::string>& commit() const { return commit_; }

  bool is_resolved() const { return is_resolved_; }

  // Takes the commit that another host resolved.
  void pin(const std::string& commit);

  // Asks the hub for the commit, unless that is settled. If `cache_suffices`, an unreachable hub costs one
  // short attempt, and the cached commit stands.
  void resolve(bool cache_suffices);

  // Of commit(). Null when offline, or if `cache_suffices` and the hub is unreachable.
  const Listing* listing(bool cache_suffices);

  // The files of commit(), from the hub. With `retries`, passing failures are waited out.
  const Tree& list_tree(bool retries);
  // Caches what list_tree() gave. That waits for the first file that the hub grants, so that a gated
  // repository leaves nothing behind, and precedes it, so that a part of the snapshot never passes for all.
  void record_tree();

  // The other commit that offline runs now take for name(), if any. Its unchanged files are linked into
  // commit()'s snapshot, so that they stay in reach when record() moves the ref.
  std::optional<std::string> inherit() const;

  // Makes offline runs take commit() for name(). Call it once the files are there, so that an interrupted
  // download does not spoil an older, whole copy.
  void record() const;

 private:
  Listing ask(double timeout_seconds);

  std::string id_;
  std::string name_;
  const HubSettings& settings_;
  std::string offline_by_;
  RepoCache cache_;
  std::unique_ptr<HttpClient> http_;
  std::optional<RemoteRepo> remote_;
  std::optional<std::string> commit_;
  std::optional<Listing> listing_;
  std::optional<Tree> tree_;
  bool is_tree_recorded_ = false;
  bool is_resolved_;
  bool was_unreachable_ = false;
};

// Turns a failure of the cache into a RunError with the remedy.
[[noreturn]] void fail_in_cache(const fs::filesystem_error& error);

}  // namespace peftrun::hub
