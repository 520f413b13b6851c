#include "target.hpp"

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "core/files/scratch_folder.hpp"

namespace peftrun {

fs::path as_file(const std::string& name, std::string_view content) {
  static const ScratchFolder folder;
  return folder.write(name, content);
}

}  // namespace peftrun

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  peftrun::log::set_speaking(false);
  try {
    peftrun::fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const peftrun::InputError& refusal) {
    peftrun::ensure(*refusal.what() != '\0', "a refusal has a message");
  }
  return 0;
}
