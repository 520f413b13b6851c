#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "core/files/files.hpp"

namespace peftrun {

struct FileRange {
  int64_t offset = 0;
  int64_t bytes = 0;
};

// Where the content of each entry lies in a zip or zip64 file. Checksums are not compared, as that would read
// the whole file. Throws InputError if it is cut off or damaged, or an entry is compressed or encrypted.
std::map<std::string, FileRange> list_zip_entries(const InputFile& file);

}  // namespace peftrun
