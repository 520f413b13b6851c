#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <vector>

#include "core/files/files.hpp"

namespace peftrun {

// The weight files of the adapters that a job builds on. It keeps them open, and reads them again for each
// save.
class AdapterWatch {
 public:
  // Reads the whole file.
  void add(const fs::path& file);

  // A SHA-256 over every byte of the files as they were added.
  std::string fingerprint() const;

  // Throws RunError if a file was written over, so that what the job has read of it since is wrong.
  void require_intact() const;

  // A path that now leads to other weights than the job's, if there is one.
  std::optional<fs::path> replaced() const;

 private:
  struct File {
    fs::path path;
    struct stat status{};
    std::string digest;

    bool has_other_content(const struct stat& now) const;
  };

  std::vector<File> files_;
};

}  // namespace peftrun
