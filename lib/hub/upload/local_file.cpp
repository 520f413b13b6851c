#include "hub/upload/local_file.hpp"

#include <algorithm>

#include "core/console/meter.hpp"
#include "core/error.hpp"
#include "core/sha256.hpp"
#include "core/units.hpp"

namespace peftrun::hub {

LocalFile::LocalFile(const fs::path& folder, std::string name)
    : name_(std::move(name)), file_(folder / name_), written_(fs::last_write_time(file_.path())) {}

const std::string& LocalFile::sha256() {
  if (!sha256_.empty()) return sha256_;
  Sha256 hash;
  Meter meter;
  for (int64_t offset = 0; offset < size(); offset += kMiB) {
    hash.add(file_.read(offset, std::min(kMiB, size() - offset)));
    meter.update([&] {
      return Reading{"hashing " + name_, static_cast<double>(offset) / static_cast<double>(size())};
    });
  }
  return sha256_ = hash.finish();
}

void LocalFile::require_unchanged() const {
  std::error_code gone;
  if (fs::last_write_time(file_.path(), gone) == written_) return;
  throw RunError("{}: it changed during the upload, so nothing was committed; push again",
                 file_.path().string());
}

}  // namespace peftrun::hub
