#include "train/sweep/sweep_folder.hpp"

#include "core/error.hpp"
#include "core/files/folders.hpp"
#include "core/json_fields.hpp"

namespace peftrun {
namespace {

constexpr int kSweepFormatVersion = 1;

}  // namespace

SweepRecord SweepRecord::read(const fs::path& folder) {
  check_writable_folder(folder);
  const fs::path file = folder / kSweepRecordFile;
  if (!has_entry(file)) {
    if (!has_entry(folder / kSweepChartFile)) return {};
    throw InputError(
        "{}: no sweep wrote it, and it would be replaced; move it elsewhere, or choose another output.dir",
        (folder / kSweepChartFile).string());
  }
  try {
    const JsonFields fields = JsonFields::read(file);
    if (const int64_t version = fields.required(&JsonFields::count, "format_version");
        version > kSweepFormatVersion) {
      throw InputError("{}: it is of format {}, and this peftrun reads up to {}; upgrade peftrun",
                       file.string(), version, kSweepFormatVersion);
    }
    SweepRecord record{fields.required(&JsonFields::flag, "finished")};
    for (const JsonFields& trial : fields["trials"].items()) {
      if (const std::optional<std::string> error = trial.text("error"))
        record.divergences[trial.required(&JsonFields::text, "dir")] = *error;
    }
    for (const std::string& name : fields.texts("to_replace").value_or(std::vector<std::string>()))
      record.to_replace.insert(name);
    return record;
  } catch (const InputError& error) {
    throw InputError("{}\nOr move that file and {} elsewhere: the trials' own folders are enough to resume.",
                     error.what(), kSweepChartFile);
  }
}

void SweepRecord::write(const fs::path& folder, const SweepReport& report,
                        const std::set<std::string>& to_replace) {
  OrderedJson record{{"format_version", kSweepFormatVersion}};
  record.update(report.json());
  if (!to_replace.empty()) record["to_replace"] = to_replace;
  // So that the folder can move.
  for (OrderedJson& trial : record["trials"])
    trial["dir"] = fs::path(trial["dir"].get<std::string>()).filename();
  fs::create_directories(folder);
  StagedFile(folder / kSweepRecordFile, record.dump(2, ' ', false, Json::error_handler_t::replace) + "\n")
      .commit();
  StagedFile(folder / kSweepChartFile, report.chart()).commit();
}

}  // namespace peftrun
