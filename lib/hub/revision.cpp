#include "hub/revision.hpp"

#include <algorithm>
#include <utility>

#include "core/log.hpp"
#include "hub/names.hpp"
#include "hub/retry.hpp"

namespace peftrun::hub {
namespace {

// How long to wait for the hub when the cache could stand in for it.
constexpr double kQuickTimeoutSeconds = 3;

}  // namespace

Revision::Revision(RepoKind kind, const std::string& id, std::string name, const HubSettings& settings)
    : id_(id),
      name_(std::move(name)),
      settings_(settings),
      cache_(fs::current_path() / settings.cache, id, kind),
      is_resolved_(is_commit(name_)) {
  ensure(is_repo_id(id_), "an id is checked before it is fetched");
  if (!is_inner_path(name_))
    throw InputError("{}: '{}' is not a valid revision; give a branch, a tag or a commit", id_, name_);
  if (settings.cache.empty())
    throw InputError("{}: there is no home folder to cache it in; set HF_HOME", id_);
  commit_ = cache_.commit_of(name_);
  if (!settings.offline) http_ = open_http_client(settings.ca_bundle);
  if (http_) remote_.emplace(kind, id_, name_, settings, *http_);
}

std::string_view Revision::why_offline() const {
  return settings_.offline ? "HF_HUB_OFFLINE is set" : "this peftrun was built without downloads";
}

void Revision::pin(const std::string& commit) {
  ensure(!is_resolved_ || commit_ == commit, "a resolved revision keeps its commit");
  commit_ = commit;
  is_resolved_ = true;
}

void Revision::resolve(bool cache_suffices) {
  if (!is_resolved_) listing(cache_suffices);
  is_resolved_ = commit_.has_value();
}

const Listing* Revision::listing(bool cache_suffices) {
  if (listing_) return &*listing_;
  if (!remote_ || (cache_suffices && was_unreachable_)) return nullptr;
  if (!cache_suffices) {
    listing_ = Retrier(id_, settings_).run([&] { return ask(settings_.timeout_seconds); });
  } else {
    try {
      listing_ = ask(std::min(settings_.timeout_seconds, kQuickTimeoutSeconds));
    } catch (const NetworkError& error) {
      log::warn("{}: {}; using the cached commit {}", id_, error.what(), *commit_);
      was_unreachable_ = true;
      return nullptr;
    } catch (const InputError& error) {
      throw InputError("{}; HF_HUB_OFFLINE=1 uses the cached copy", error.what());
    }
  }
  pin(listing_->commit);
  return &*listing_;
}

Listing Revision::ask(double timeout_seconds) {
  return is_resolved_ ? remote_->list_commit(*commit_, timeout_seconds) : remote_->resolve(timeout_seconds);
}

void fail_in_cache(const fs::filesystem_error& error) {
  throw RunError("{}: cannot use it: {}; check the cache's permissions and free space, or set HF_HOME",
                 error.path1().string(), error.code().message());
}

}  // namespace peftrun::hub
