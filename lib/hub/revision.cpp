#include "hub/revision.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/console/log.hpp"
#include "hub/http/retry.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

// How long to wait for the hub when the cache could stand in for it.
constexpr double kQuickTimeoutSeconds = 3;
constexpr size_t kMaxPages = 10'000;

}  // namespace

Revision::Revision(RepoKind kind, const std::string& id, std::string name, const HubSettings& settings)
    : id_(id),
      name_(std::move(name)),
      settings_(settings),
      offline_by_(kind == RepoKind::kDataset ? settings.datasets_offline_by : settings.offline_by),
      cache_(settings, id, kind),
      is_resolved_(is_commit(name_)) {
  ensure(is_repo_id(id_), "an id is checked before it is fetched");
  if (!is_inner_path(name_))
    throw InputError("{}: '{}' is not a valid revision; give a branch, a tag or a commit", id_, name_);
  if (settings.cache.empty())
    throw InputError("{}: there is no home folder to cache it in; set HF_HOME", id_);
  commit_ = cache_.commit_of(name_);
  if (offline_by_.empty()) http_ = open_http_client(settings);
  if (http_) remote_.emplace(kind, id_, name_, settings, *http_);
}

std::string Revision::why_offline() const {
  return offline_by_.empty() ? "this peftrun was built without downloads" : offline_by_ + " is set";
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
    const double seconds = std::max(settings_.timeout_seconds, settings_.etag_timeout_seconds.value_or(0));
    listing_ = Retrier(id_, settings_).run([&] { return ask(seconds); });
  } else {
    try {
      listing_ = ask(
          settings_.etag_timeout_seconds.value_or(std::min(settings_.timeout_seconds, kQuickTimeoutSeconds)));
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

const Tree& Revision::list_tree(bool retries) {
  if (tree_) return *tree_;
  const auto attempt = [&](const auto& operation) {
    return retries ? Retrier(id_, settings_).run(operation) : operation();
  };
  Tree tree;
  std::set<std::string> pages;
  std::optional<Url> next;
  do {
    TreePage page = attempt([&] { return remote_->list_page(*commit_, next); });
    tree.merge(page.files);
    pages.insert(page.address.text());
    next = page.next;
    if (next && (pages.contains(next->text()) || pages.size() >= kMaxPages))
      throw RunError("{}: the list of its files has no end; check HF_ENDPOINT", id_);
  } while (next);
  attempt([&] { remote_->confirm(*commit_); });
  // Neither tool asks for a cached list again, so a short one would hide files for good.
  if (listing_ && !std::ranges::includes(paths_of(tree), listing_->files))
    throw RunError("{}: its two lists of files differ; check HF_ENDPOINT", id_);
  return tree_.emplace(std::move(tree));
}

void Revision::record_tree() {
  if (tree_ && !std::exchange(is_tree_recorded_, true)) cache_.record_tree(*commit_, *tree_);
}

std::optional<std::string> Revision::inherit() const {
  auto older = cache_.commit_of(name_);
  if (!older || older == commit_) return std::nullopt;
  cache_.link_unchanged(*older, *commit_);
  return older;
}

void Revision::record() const {
  inherit();
  cache_.record_revision(name_, *commit_);
}

Listing Revision::ask(double timeout_seconds) {
  return is_resolved_ ? remote_->list_commit(*commit_, timeout_seconds) : remote_->resolve(timeout_seconds);
}

void fail_in_cache(const fs::filesystem_error& error) {
  throw RunError("{}: cannot use it: {}; check the cache's permissions and free space, or set HF_HOME",
                 error.path1().string(), error.code().message());
}

}  // namespace peftrun::hub
