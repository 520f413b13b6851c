#pragma once

#include <filesystem>

namespace peftrun {

// The folder of this program's own file, through any links. Once installed it is PREFIX/bin.
inline std::filesystem::path program_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path();
}

}  // namespace peftrun
