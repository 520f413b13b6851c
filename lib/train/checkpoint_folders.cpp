#include "train/checkpoint_folders.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <sstream>

#include "adapter/adapter_writer.hpp"
#include "adapter/peft_config.hpp"
#include "adapter/trained_base.hpp"
#include "core/file_digest.hpp"
#include "core/folders.hpp"
#include "core/staged_folder.hpp"
#include "text/tokenizer.hpp"
#include "train/metrics.hpp"
#include "train/progress.hpp"

namespace peftrun {
namespace {

constexpr const char* kChecksumsFile = "SHA256SUMS";  // As sha256sum writes and checks it.
constexpr std::string_view kPrefix = "step-";
constexpr std::array kRequiredFiles{kProgressFile,  kStateFile,          kMetricsFile,
                                    kRunRecordFile, kAdapterWeightsFile, kAdapterConfigFile};

bool is_own_file(const std::string& name) {
  return name == kChecksumsFile || std::ranges::count(kRequiredFiles, name) > 0 ||
         std::ranges::count(tokenizer_file_names(), name) > 0;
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
  const fs::path checkpoint = folder(step);
  std::error_code ignored;
  if (!fs::exists(checkpoint / kChecksumsFile, ignored)) return fmt::format("{} is missing", kChecksumsFile);
  try {
    std::map<std::string, std::string> sums;
    std::istringstream lines(read_file(checkpoint / kChecksumsFile));
    for (std::string sum, name; lines >> sum >> name;) sums[fs::path(name).filename()] = sum;
    for (const char* name : kRequiredFiles) {
      if (!sums.contains(name)) return fmt::format("{} does not list {}", kChecksumsFile, name);
    }
    for (const auto& [name, sum] : sums) {
      if (!fs::exists(checkpoint / name, ignored)) return name + " is missing";
      if (file_digest(checkpoint / name) != sum) return name + " does not match its checksum";
    }
  } catch (const Error& unreadable) {
    return unreadable.what();
  }
  return std::nullopt;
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
  staged.commit(is_own_file);
}

fs::path CheckpointFolders::unused_name(const std::string& name) const {
  fs::path path = path_ / name;
  for (int copy = 2; fs::exists(fs::symlink_status(path)); ++copy)
    path = path_ / fmt::format("{}.{}", name, copy);
  return path;
}

void CheckpointFolders::remove(int64_t step) const {
  const fs::path kept = unused_name(fmt::format("kept-from-step-{}", step));
  // A link's target is the user's: only the link goes.
  for (const fs::path& entry :
       fs::is_symlink(folder(step)) ? std::set<fs::path>() : entries_of(folder(step))) {
    if (is_own_file(entry.filename())) continue;
    fs::create_directories(kept);
    fs::rename(entry, kept / entry.filename());
  }
  const fs::path doomed = unused_name(fmt::format(".step-{}.peftrun-removing", step));
  fs::rename(folder(step), doomed);
  // NFS keeps a file that is still open somewhere, and so its folder. The next start tries again.
  std::error_code ignored;
  fs::remove_all(doomed, ignored);
}

void CheckpointFolders::set_aside(int64_t step) const {
  fs::rename(folder(step), unused_name(fmt::format("damaged-step-{}", step)));
}

void CheckpointFolders::remove_leftovers() const {
  std::error_code ignored;
  for (const fs::path& entry : entries_of(path_)) {
    const std::string name = entry.filename();
    if (name.starts_with(".step-") && name.find(".peftrun-") != std::string::npos)
      fs::remove_all(entry, ignored);
  }
}

}  // namespace peftrun
