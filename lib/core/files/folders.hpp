#pragma once

#include <set>

#include "core/files/files.hpp"

namespace peftrun {

// Listed first, so the caller may move or remove them. None if it is not a folder.
std::set<fs::path> entries_of(const fs::path& folder);

// The path, made absolute, or the nearest one above it that exists.
fs::path nearest_existing(const fs::path& path);

// Throws InputError unless the folder can be written, or can be created.
void check_writable_folder(const fs::path& folder);

// Keeps other jobs out while the descriptor is open, so a killed one leaves no lock. Throws InputError if one
// is there.
Descriptor lock_folder(const fs::path& folder);

// Makes the renames within a folder survive a power cut. Throws RunError.
void sync_folder(const fs::path& folder);

}  // namespace peftrun
