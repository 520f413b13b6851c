#pragma once

#include <map>
#include <string>

#include "core/files/files.hpp"

// peftrun removes a file only if a record proves that it wrote those bytes. Any other is moved out of the
// way.
namespace peftrun {

using Checksums = std::map<std::string, std::string>;  // By the file's path within its folder.

// As file_digest() up to 64 MiB. Of a larger file it reads evenly spaced pieces, so it tells models apart but
// does not find a flipped bit.
std::string quick_digest(const fs::path& path);

// Whether the file is there, with the checksum that either digest gave it.
bool is_as_written(const fs::path& folder, const std::string& name, const Checksums& checksums);

// `path`, or if that is taken, the first free one of `path`.2, `path`.3, ...
fs::path unused_path(const fs::path& path);

// Moves the entry, if there is one, into the folder's replaced/, and says so.
void set_aside(const fs::path& folder, const std::string& name);

}  // namespace peftrun
