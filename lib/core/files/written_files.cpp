#include "core/files/written_files.hpp"

#include "core/console/log.hpp"
#include "core/files/file_digest.hpp"
#include "core/sha256.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

constexpr std::string_view kSampled = "sampled:";

}  // namespace

std::string quick_digest(const fs::path& path) {
  constexpr int64_t kPieces = 256;
  constexpr int64_t kPieceBytes = 16384;
  const InputFile file(path);
  if (file.size() <= 64 * kMiB) return file_digest(path);
  Sha256 hash;
  hash.add(std::to_string(file.size()));
  for (int64_t piece = 0; piece < kPieces; ++piece)
    hash.add(file.read((file.size() - kPieceBytes) * piece / (kPieces - 1), kPieceBytes));
  return std::string(kSampled) + hash.finish();
}

bool is_as_written(const fs::path& folder, const std::string& name, const Checksums& checksums) {
  const auto found = checksums.find(name);
  if (found == checksums.end() || !fs::is_regular_file(folder / name)) return false;
  return found->second == (found->second.starts_with(kSampled) ? quick_digest : file_digest)(folder / name);
}

fs::path unused_path(const fs::path& path) {
  fs::path unused = path;
  for (int copy = 2; has_entry(unused); ++copy) unused = fmt::format("{}.{}", path.string(), copy);
  return unused;
}

void set_aside(const fs::path& folder, const std::string& name) {
  const fs::path entry = folder / name;
  if (!has_entry(entry)) return;
  const fs::path kept = unused_path(folder / "replaced" / name);
  fs::create_directories(kept.parent_path());
  if (fs::is_symlink(entry)) {
    fs::create_symlink(".." / fs::read_symlink(entry), kept);  // A relative one starts a level deeper now.
    fs::remove(entry);
  } else {
    fs::rename(entry, kept);
  }
  log::warn("{} was in the way, and no record says that it is peftrun's to remove; it is now {}",
            entry.string(), kept.string());
}

}  // namespace peftrun
