#include "run/result_files.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "adapter/peft/adapter_writer.hpp"
#include "core/console/log.hpp"
#include "core/files/staged_folder.hpp"
#include "merge/merged_folder.hpp"

namespace peftrun {

std::string merge_record_name() { return fs::path(kMergedFolder) / kMergeRecordFile; }

bool ResultFiles::is_own(const std::string& name) const {
  if (std::ranges::count(recorded_.names, name) == 0) return false;
  // That file grows with each step, so only a finished run has its checksum.
  if (name == kMetricsFile && !(recorded_.checksums && recorded_.checksums->contains(name))) return true;
  return recorded_.checksums && is_as_written(folder_, name, *recorded_.checksums);
}

bool ResultFiles::is_users(const std::string& name) const {
  const bool is_unknown = !recorded_.checksums && std::ranges::count(recorded_.names, name) > 0;
  return has_entry(folder_ / name) && !is_unknown && !is_own(name);
}

bool ResultFiles::owns_merge() const {
  return recorded_.checksums && is_as_written(folder_, merge_record_name(), *recorded_.checksums);
}

bool ResultFiles::has_merge_of_adapter(bool must_be_whole) const {
  const fs::path merged = folder_ / kMergedFolder;
  if (const std::optional<MergeRecord> record = MergeRecord::read(merged)) {
    return record->adapter == quick_digest(folder_ / kAdapterWeightsFile) &&
           (!must_be_whole || record->is_whole(merged));
  }
  // A run that kept no checksums gave its merge no record either, but marked the index.
  const fs::path index = merged / "model.safetensors.index.json";
  return !recorded_.checksums && fs::is_regular_file(index) &&
         read_file(index).find(R"("written_by": "peftrun")") != std::string::npos;
}

bool ResultFiles::check_adapter() const {
  bool is_complete = true;
  for (const std::string& name : recorded_.names) {
    if (name == kModelCardFile || name == kLossChartFile || name == kMetricsFile) continue;
    const fs::path file = folder_ / name;
    if (!has_entry(file)) {
      is_complete = false;
      continue;
    }
    if (is_own(name)) continue;
    try {
      check_edited_file(file);
      if (name == kAdapterWeightsFile && recorded_.checksums)
        throw InputError("{}: it does not match its checksum", file.string());
    } catch (const InputError& damage) {
      throw InputError(
          "the finished run's adapter is no longer as it was saved. Move {} elsewhere, and the same command "
          "saves it again from the last checkpoint.\n{}",
          file.string(), damage.what());
    }
    if (recorded_.checksums)
      log::warn("{} was edited after the run saved it, and is used as it is now", file.string());
  }
  return is_complete;
}

void ResultFiles::keep_copy(int64_t step, const fs::path& checkpoint, bool with_merge) const {
  const auto source = [&](const std::string& name) {
    return (has_entry(folder_ / name) ? folder_ : checkpoint) / name;
  };
  if (!fs::exists(source(kAdapterWeightsFile))) return;
  const fs::path path = unused_path(folder_ / fmt::format("finished-at-step-{}", step));
  StagedFolder copy(path, /*overwrite=*/false);
  copy.begin();
  std::vector<std::string> names = recorded_.names;
  names.emplace_back(kRunRecordFile);
  for (const std::string& name : names) {
    if (fs::is_regular_file(source(name)))
      StagedFile(copy.temporary_path() / name, read_file(source(name))).commit();
  }
  copy.commit();
  const bool moves_merge = with_merge && owns_merge();
  if (moves_merge) fs::rename(folder_ / kMergedFolder, path / kMergedFolder);
  log::info("the adapter that was finished at step {} is kept in {}{}", step, path.string(),
            moves_merge ? ", with its merge" : "");
}

void ResultFiles::clear(const std::string& name) const {
  if (is_own(name)) fs::remove(folder_ / name);
  set_aside(folder_, name);
}

void ResultFiles::remove_own_merge() const {
  const fs::path merged = folder_ / kMergedFolder;
  const std::optional<MergeRecord> record = owns_merge() ? MergeRecord::read(merged) : std::nullopt;
  if (!record) return;
  log::info("removing the merge of the earlier adapter from {}", merged.string());
  record->remove_files(merged);
  if (!fs::is_symlink(merged) && fs::is_empty(merged)) fs::remove(merged);
}

void ResultFiles::remove_events() const {
  if (!recorded_.events.empty()) fs::remove(folder_ / kEventsFolder / recorded_.events);
}

}  // namespace peftrun
