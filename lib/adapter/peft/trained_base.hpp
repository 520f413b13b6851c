#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/files/written_files.hpp"
#include "core/json_fields.hpp"
#include "quant/codec.hpp"

// peftrun.json, as far as it says what an adapter was trained against. docs/output.md has the format.
namespace peftrun {

constexpr const char* kRunRecordFile = "peftrun.json";
constexpr int kRunFormatVersion = 1;

// Nothing if the folder has none. Throws InputError if it is damaged or from a later release.
std::optional<JsonFields> open_run_record(const fs::path& folder, const char* name = kRunRecordFile);

Checksums read_checksums(const JsonFields& record);

// Where the base is that an adapter's config calls `name`. A name that is relative to the run's working
// directory is looked up in the record.
std::string locate_base(const std::string& name, const fs::path& adapter_folder);

struct TrainedBase {
  std::string path;
  std::string fingerprint;
  const Codec* codec = &codecs::kDense;
  std::vector<std::string> included;       // Fingerprints of the frozen adapters that are part of this one.
  std::optional<fs::path> unfinished_run;  // Its folder, if its run has gone on since it saved this adapter.

  static std::optional<TrainedBase> read(const fs::path& adapter_folder);

  // Also if the adapter is outdated.
  void warn_if_not(const std::string& other_fingerprint, const std::string& other_path) const;
};

}  // namespace peftrun
