#pragma once

#include <string>
#include <vector>

#include "hub/revision.hpp"

namespace peftrun::hub {

// One revision of a data set on the hub, or in the cache where the hub is not to be had. Throws InputError
// for refused access, and RunError when the network or the disk fails.
class DatasetRepo {
 public:
  // As Hub::resolve().
  static std::string resolve(Revision& revision);

  // Resolves the revision, and lists its files.
  explicit DatasetRepo(Revision& revision);

  // In order of their paths.
  const std::vector<std::string>& files() const { return files_; }
  fs::path folder() const { return revision_.cache().snapshot(*revision_.commit()); }

  // Puts these files in folder().
  void fetch(const std::vector<std::string>& names);

 private:
  std::vector<std::string> list_cached() const;

  Revision& revision_;
  std::vector<std::string> files_;
};

}  // namespace peftrun::hub
