#pragma once

#include <string>

#include "core/files/files.hpp"

namespace peftrun::hub {

// A file to upload. It is held open, so it stays the same if another takes its name.
class LocalFile {
 public:
  LocalFile(const fs::path& folder, std::string name);

  const std::string& name() const { return name_; }
  const InputFile& content() const { return file_; }
  int64_t size() const { return file_.size(); }
  // The first call reads the file, and shows its progress.
  const std::string& sha256();
  // Throws RunError if it was written to or replaced since it was opened.
  void require_unchanged() const;

 private:
  std::string name_;
  InputFile file_;
  fs::file_time_type written_;
  std::string sha256_;
};

}  // namespace peftrun::hub
