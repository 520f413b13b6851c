#include "hub/dataset_repo.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/log.hpp"
#include "hub/download.hpp"
#include "hub/names.hpp"
#include "hub/retry.hpp"

namespace peftrun::hub {
namespace {

constexpr size_t kMaxPages = 10'000;
constexpr std::string_view kFillCache = "run `peftrun prepare` with this config where there is a network";

bool is_cached(const Revision& revision) {
  return revision.commit() && fs::exists(revision.cache().snapshot(*revision.commit()));
}

}  // namespace

std::string DatasetRepo::resolve(Revision& revision) try {
  revision.resolve(is_cached(revision));
  return revision.commit().value_or("");
} catch (const fs::filesystem_error& error) {
  fail_in_cache(error);
}

DatasetRepo::DatasetRepo(Revision& revision) try : revision_(revision) {
  resolve(revision);
  if (!is_cached(revision) && revision.listing(/*cache_suffices=*/false) == nullptr) {
    throw InputError(
        "{}: it is no file or folder, revision '{}' is not in the cache {}, and {}; check the path, or {}",
        revision.id(), revision.name(), revision.settings().cache.string(), revision.why_offline(),
        kFillCache);
  }
  // The snapshot alone cannot tell a split from the half of it that was downloaded, so the cache keeps the
  // list.
  if (auto kept = revision.cache().listing(*revision.commit())) {
    files_ = std::move(*kept);
  } else if (revision.remote() == nullptr) {
    files_ = list_cached();
  } else {
    files_ = list_remote();
    revision.cache().record_listing(*revision.commit(), files_);
  }
} catch (const fs::filesystem_error& error) {
  fail_in_cache(error);
}

std::vector<std::string> DatasetRepo::list_cached() const {
  log::warn("{}: the cache does not say which files the data set has, so those that it holds count as all",
            revision_.id());
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder())) {
    if (!entry.is_directory()) names.push_back(entry.path().lexically_relative(folder()));
  }
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> DatasetRepo::list_remote() const {
  RemoteRepo& remote = *revision_.remote();
  const std::string& commit = *revision_.commit();
  const auto with_retries = [&](const auto& operation) {
    return Retrier(revision_.id(), revision_.settings()).run(operation);
  };
  std::set<std::string> names;
  std::set<std::string> pages;
  std::optional<Url> next;
  do {
    const TreePage page = with_retries([&] { return remote.list_page(commit, next); });
    names.insert(page.files.begin(), page.files.end());
    pages.insert(page.address.text());
    next = page.next;
    if (next && (pages.contains(next->text()) || pages.size() >= kMaxPages))
      throw RunError("{}: the list of its files has no end; check HF_ENDPOINT", revision_.id());
  } while (next);
  with_retries([&] { remote.confirm(commit); });
  return {names.begin(), names.end()};
}

void DatasetRepo::fetch(const std::vector<std::string>& names) try {
  const std::string& id = revision_.id();
  for (const std::string& name : names) {
    if (!is_inner_path(name))
      throw InputError("{}: it lists '{}', which is no path inside it; choose other files", id, name);
    if (revision_.cache().has(*revision_.commit(), name)) continue;
    if (revision_.remote() == nullptr) {
      throw InputError("{}: its copy in the cache {} lacks {}, and {}; {}", id,
                       revision_.settings().cache.string(), name, revision_.why_offline(), kFillCache);
    }
    download(revision_, name);
  }
} catch (const fs::filesystem_error& error) {
  fail_in_cache(error);
}

}  // namespace peftrun::hub
