#pragma once

#include <string>
#include <string_view>

#include "core/files/files.hpp"

namespace peftrun {

// A new empty folder under TMPDIR that is removed with this object.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const fs::path& path() const { return path_; }

  // Writes a file, and the folders above it. Returns its path.
  fs::path write(const std::string& name, std::string_view content) const;

 private:
  fs::path path_;
};

}  // namespace peftrun
