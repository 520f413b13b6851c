#pragma once

#include "data/cache/token_file.hpp"
#include "data/cache/workers.hpp"
#include "data/sources/source.hpp"

namespace peftrun {

// PEFTRUN_CACHE, or else peftrun's folder among the user's caches; empty if there is no home folder.
fs::path default_cache_folder();

struct SourceTokens {
  TokenFile file;
  bool is_cached = false;  // Whether the next job on these hosts will find them.
};

// The source's records: from this host's cache, or else tokenized by all the workers and put there. Where the
// cache cannot be written, or its path is empty, they are kept in a temporary file. Hosts need not share a
// disk.
SourceTokens obtain_tokens(const Source& source, const fs::path& cache, Workers& workers, int threads);

}  // namespace peftrun
