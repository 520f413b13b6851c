#include "hub/recorded_commit.hpp"

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "hub/names.hpp"

namespace peftrun {

std::string revision_for(const std::string& commit, const Location& location, Hub& hub) {
  if (commit.empty()) return location.revision;
  if (!hub::is_commit(commit)) return commit;
  std::string now;
  try {
    now = hub.resolve(location);
  } catch (const Error&) {
    return commit;  // The cache may hold it. If not, fetching it reports the cause.
  }
  if (now == commit) return location.revision;
  if (!now.empty()) {
    log::info("{} is at another commit now; taking {}, which was trained on", location.path_or_id, commit);
  }
  return commit;
}

}  // namespace peftrun
