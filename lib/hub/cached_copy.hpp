#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "hub/cache.hpp"
#include "hub/hub.hpp"

namespace peftrun::hub {

// What the cache holds of one kind of content at one commit, judged without the hub.
struct CachedCopy {
  CachedCopy(const RepoCache& cache, const std::optional<std::string>& commit, Content content);

  // Whether a run can go on with it, and whether the hub has nothing to add.
  bool is_usable() const { return has_commit && missing.empty(); }
  bool is_whole() const { return is_usable() && spare.empty() && unknown.empty() && !may_lack_templates; }

  bool has_commit;
  std::optional<std::set<std::string>> listed;  // The commit's files, if the cache has their list.
  std::vector<std::string> missing;             // Required files, and listed ones that change the result.
  std::vector<std::string> spare;               // Listed, but another form of a file that is there.
  std::vector<std::string> unknown;             // Optional, and neither there nor known to be absent.
  bool may_lack_templates = false;              // Only a list tells the names of additional chat templates.
};

}  // namespace peftrun::hub
