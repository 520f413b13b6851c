#pragma once

#include <string>

#include "core/files/files.hpp"

namespace peftrun {

// Files that are written under a temporary name, and reach their folder only once all are whole. A new folder
// appears at once. One that exists stays itself, with its mode, owner, links and other files.
class StagedFolder {
 public:
  // Writes nothing, and locks the folder if it exists. Throws InputError if the path cannot be written, is in
  // use, or holds anything without `overwrite`.
  StagedFolder(const fs::path& path, bool overwrite);
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;
  ~StagedFolder();

  // Creates the temporary folder, emptying what a killed process left there. Throws InputError if one is at
  // work in it.
  void begin();
  const fs::path& path() const { return path_; }
  const fs::path& temporary_path() const { return temporary_; }

  // A folder that exists gets the files one by one, from `first` to `last`; what has their names is set
  // aside.
  void commit(const std::string& first = {}, const std::string& last = {});

 private:
  fs::path path_;
  fs::path temporary_;
  Descriptor path_lock_;
  Descriptor temporary_lock_;
};

}  // namespace peftrun
