#include "hub/dataset_repo.hpp"

#include <algorithm>
#include <set>

#include "core/console/log.hpp"
#include "hub/download.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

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
  const std::optional<Tree> kept = revision.cache().tree(*revision.commit());
  if (!kept && revision.remote() == nullptr) {
    files_ = list_cached();
    return;
  }
  const std::set<std::string> paths = paths_of(kept ? *kept : revision.list_tree(/*retries=*/true));
  files_.assign(paths.begin(), paths.end());
  if (is_cached(revision)) revision.record_tree();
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
