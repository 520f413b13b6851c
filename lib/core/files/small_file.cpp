#include "core/files/small_file.hpp"

#include "core/error.hpp"
#include "core/units.hpp"

namespace peftrun {

std::string read_small_file(const fs::path& path) {
  constexpr int64_t kMaxBytes = 256 * kMiB;  // A tokenizer of 262,000 tokens takes about an eighth.
  const InputFile file(path);
  if (file.size() > kMaxBytes) {
    throw InputError(
        "{}: it has {}, more than the limit of {} for such a file; check that it is the right one",
        path.string(), format_bytes(file.size()), format_bytes(kMaxBytes));
  }
  return file.read(0, file.size());
}

}  // namespace peftrun
