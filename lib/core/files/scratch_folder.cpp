#include "core/files/scratch_folder.hpp"

#include <fcntl.h>

#include <cstdlib>

#include "core/error.hpp"

namespace peftrun {

ScratchFolder::ScratchFolder() {
  std::string name = (fs::temp_directory_path() / "peftrun-XXXXXX").string();
  if (::mkdtemp(name.data()) == nullptr) {
    throw RunError("{}: cannot create it: {}; point TMPDIR at a writable folder", name, last_system_error());
  }
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path ScratchFolder::write(const std::string& name, std::string_view content) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  write_all(Descriptor(::open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)), content, file);
  return file;
}

}  // namespace peftrun
