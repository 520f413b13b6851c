#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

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
  std::string_view why_offline() const;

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

  // Makes offline runs take commit() for name(). Call it once the files are there, so that an interrupted
  // download does not spoil an older, whole copy.
  void record() const { cache_.record_revision(name_, *commit_); }

 private:
  Listing ask(double timeout_seconds);

  std::string id_;
  std::string name_;
  const HubSettings& settings_;
  RepoCache cache_;
  std::unique_ptr<HttpClient> http_;
  std::optional<RemoteRepo> remote_;
  std::optional<std::string> commit_;
  std::optional<Listing> listing_;
  bool is_resolved_;
  bool was_unreachable_ = false;
};

// Turns a failure of the cache into a RunError with the remedy.
[[noreturn]] void fail_in_cache(const fs::filesystem_error& error);

}  // namespace peftrun::hub
