#pragma once

#include <cstdint>

#include "core/files/files.hpp"

// Keeps the token cache within its size. A job holds a shared lock on each file that it uses, and a file is
// deleted only under an exclusive one. The kernel drops a killed job's locks.
namespace peftrun {

// PEFTRUN_CACHE_LIMIT in bytes, or its default. Throws InputError.
int64_t cache_limit();

// Marks an open token file as used now, and as in use until it is closed and unmapped. False if it has just
// been evicted.
bool claim_token_file(const Descriptor& file, const fs::path& path);

// Deletes what killed writers left, and then the token files that were used longest ago, until the rest fit
// in `limit` bytes. Files in use stay, as does all that peftrun did not write. It never throws.
void trim_cache(const fs::path& cache, int64_t limit);

}  // namespace peftrun
