#include "run/checkpoint_folders.hpp"

#include <algorithm>
#include <charconv>
#include <set>
#include <sstream>

#include "adapter/peft/adapter_writer.hpp"
#include "adapter/peft/peft_config.hpp"
#include "adapter/peft/trained_base.hpp"
#include "core/files/file_digest.hpp"
#include "core/files/folders.hpp"
#include "core/files/staged_folder.hpp"
#include "core/files/written_files.hpp"
#include "run/file_names.hpp"
#include "run/progress.hpp"

namespace peftrun {
namespace {

constexpr const char* kChecksumsFile = "SHA256SUMS";  // As sha256sum writes and checks it.
constexpr std::string_view kPrefix = "step-";
constexpr std::array kRequiredFiles{kProgressFile,  kStateFile,          kMetricsFile,
                                    kRunRecordFile, kAdapterWeightsFile, kAdapterConfigFile};

Checksums read_sums(const fs::path& checkpoint) {
  Checksums sums;
  if (!fs::is_regular_file(checkpoint / kChecksumsFile)) return sums;
  std::istringstream lines(read_file(checkpoint / kChecksumsFile));
  for (std::string sum, name; lines >> sum >> name;) sums[fs::path(name).filename()] = sum;
  return sums;
}

// Throws if a file cannot be read, and for a link that leads nowhere, as to a disk that is not mounted.
std::optional<std::string> find_damage(const fs::path& checkpoint) {
  const auto is_missing = [&](const std::string& name) {
    const fs::path file = checkpoint / name;
    return !has_entry(file) || !fs::is_regular_file(fs::canonical(file));
  };
  if (!fs::is_directory(fs::canonical(checkpoint))) return "it is no folder";
  if (is_missing(kChecksumsFile)) return fmt::format("{} is missing", kChecksumsFile);
  const Checksums sums = read_sums(checkpoint);
  for (const char* name : kRequiredFiles) {
    if (!sums.contains(name)) return fmt::format("{} does not list {}", kChecksumsFile, name);
  }
  for (const auto& [name, sum] : sums) {
    if (is_missing(name)) return name + " is missing";
    if (file_digest(checkpoint / name) != sum) return name + " does not match its checksum";
  }
  return std::nullopt;
}

}  // namespace

std::vector<int64_t> CheckpointFolders::steps() const {
  std::vector<int64_t> found;
  for (const fs::path& entry : entries_of(path_)) {
    const std::string name = entry.filename();
    int64_t step = -1;
    if (name.starts_with(kPrefix))
      std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    if (step >= 0 && entry == folder(step)) found.push_back(step);
  }
  std::ranges::sort(found, std::greater());
  return found;
}

int64_t CheckpointFolders::bytes() const {
  int64_t total = 0;
  for (const int64_t step : steps()) {
    for (const fs::path& entry : entries_of(folder(step)))
      total += fs::is_regular_file(entry) ? static_cast<int64_t>(fs::file_size(entry)) : 0;
  }
  return total;
}

std::optional<std::string> CheckpointFolders::damage(int64_t step) const {
  try {
    return find_damage(folder(step));
  } catch (const std::runtime_error& unreadable) {
    throw RunError(
        "{} cannot be read just now, and was left as it is. Run again once it can be, or move it elsewhere "
        "to resume from an earlier one.\n{}",
        folder(step).string(), unreadable.what());
  }
}

void CheckpointFolders::write(int64_t step, const std::function<void(const fs::path&)>& fill) const {
  if (fs::create_directories(path_)) sync_folder(fs::absolute(path_).parent_path());
  StagedFolder staged(folder(step), /*overwrite=*/false);
  staged.begin();
  fill(staged.temporary_path());
  std::string sums;
  for (const fs::path& file : entries_of(staged.temporary_path()))
    sums += fmt::format("{}  {}\n", file_digest(file), file.filename().string());
  StagedFile(staged.temporary_path() / kChecksumsFile, sums).commit();
  staged.commit();
}

void CheckpointFolders::remove(int64_t step) const {
  const fs::path checkpoint = folder(step);
  const fs::path kept = unused_path(path_ / fmt::format("kept-from-step-{}", step));
  const bool is_link = fs::is_symlink(checkpoint);  // Its target is the user's: only the link goes.
  const Checksums sums = is_link ? Checksums() : read_sums(checkpoint);
  if (!is_link && !sums.contains(kProgressFile)) return fs::rename(checkpoint, kept);
  for (const fs::path& entry : is_link ? std::set<fs::path>() : entries_of(checkpoint)) {
    if (entry.filename() == kChecksumsFile || is_as_written(checkpoint, entry.filename(), sums)) continue;
    fs::create_directories(kept);
    fs::rename(entry, kept / entry.filename());
  }
  const fs::path doomed = unused_path(path_ / fmt::format(".step-{}.peftrun-removing", step));
  fs::rename(folder(step), doomed);
  // NFS keeps a file that is still open somewhere, and so its folder. The next start tries again.
  std::error_code ignored;
  fs::remove_all(doomed, ignored);
}

void CheckpointFolders::set_aside(int64_t step) const {
  fs::rename(folder(step), unused_path(path_ / fmt::format("damaged-step-{}", step)));
}

void CheckpointFolders::remove_leftovers() const {
  std::error_code ignored;
  for (const fs::path& entry : entries_of(path_)) {
    const std::string name = entry.filename();
    if (name.starts_with(".step-") &&
        (name.ends_with(".peftrun-staging") || name.find(".peftrun-removing") != std::string::npos))
      fs::remove_all(entry, ignored);
  }
}

}  // namespace peftrun
