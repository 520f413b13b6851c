#include "core/files/file_digest.hpp"

#include <algorithm>

#include "core/sha256.hpp"
#include "core/units.hpp"

namespace peftrun {

std::string file_digest(const fs::path& path) {
  const InputFile file(path);
  Sha256 hash;
  for (int64_t offset = 0; offset < file.size(); offset += kMiB)
    hash.add(file.read(offset, std::min(kMiB, file.size() - offset)));
  return hash.finish();
}

}  // namespace peftrun
