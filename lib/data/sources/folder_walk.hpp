#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/files/files.hpp"

// Finds files on disk. Links are followed, but never back into a folder that the walk is in or below. Results
// are in order of their paths, and errors are InputError.
namespace peftrun {

struct FoundFiles {
  std::vector<std::string> files;     // The dangling links too.
  std::vector<std::string> dangling;  // Links to nothing, each of which may stand for a file or a folder.
};

// The files that match. A folder that several links lead to is searched once.
FoundFiles expand_glob(const std::string& pattern);

// All the files below a folder that are not hidden, under each path within it that leads to them.
FoundFiles files_below(const fs::path& folder);

// The path, or a folder on the way to it, if that is a link to nothing.
std::optional<fs::path> find_dangling_link(const fs::path& path);

// Drops the paths that reach an earlier one's file through a link to a folder, and returns them.
std::vector<std::string> drop_aliases(std::vector<std::string>& paths);

}  // namespace peftrun
