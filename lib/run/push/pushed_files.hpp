#pragma once

#include <set>
#include <string>

#include "core/files/files.hpp"

namespace peftrun {

// What an upload takes of a folder. It goes by a list of known names, so nothing leaves by accident.
struct PushedFiles {
  bool is_adapter = false;
  std::set<std::string> names;
  std::set<std::string> left_out;  // A folder's name ends in a slash.

  // Throws InputError unless the folder holds a finished and undamaged adapter or model.
  static PushedFiles of(const fs::path& folder);
};

// Whether a loader of an adapter, or else of a model, reads a file of this name.
bool is_loaded_file(const std::string& name, bool of_adapter);

}  // namespace peftrun
