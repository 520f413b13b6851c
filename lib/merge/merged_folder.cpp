#include "merge/merged_folder.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "adapter/path_regex.hpp"
#include "adapter/peft_config.hpp"
#include "adapter/trained_base.hpp"
#include "adapter/trained_rows.hpp"
#include "core/folders.hpp"
#include "hub/hub.hpp"
#include "text/tokenizer.hpp"

namespace peftrun {
namespace {

constexpr const char* kConfigFile = "config.json";  // No loader takes a folder without it.

bool is_weights_file(const std::string& name) {
  const PathRegex weights(
      R"((model(-\d+-of-\d+)?\.safetensors|pytorch_model(-\d+-of-\d+)?\.bin)(\.index\.json)?)", name);
  return weights.matches(name);
}

bool is_model_file(const fs::path& file) {
  const std::string name = file.filename();
  return is_weights_file(name) || name == kConfigFile || name == "generation_config.json" ||
         std::ranges::count(kProcessorFiles, name) > 0 ||
         std::ranges::count(tokenizer_file_names(), name) > 0;
}

}  // namespace

std::optional<MergeRecord> MergeRecord::read(const fs::path& folder) try {
  const std::optional<JsonFields> record = open_run_record(folder, kMergeRecordFile);
  if (!record) return std::nullopt;
  return MergeRecord{record->required(&JsonFields::text, "adapter"), read_checksums(*record)};
} catch (const InputError&) {
  return std::nullopt;
}

bool MergeRecord::is_whole(const fs::path& folder) const {
  return !checksums.empty() && std::ranges::all_of(checksums, [&](const auto& entry) {
    const std::string& name = entry.first;
    return is_weights_file(name) ? is_as_written(folder, name, checksums) : fs::exists(folder / name);
  });
}

void MergeRecord::remove_files(const fs::path& folder) const {
  if (is_as_written(folder, kConfigFile, checksums)) fs::remove(folder / kConfigFile);
  for (const fs::path& entry : entries_of(folder)) {
    if (is_as_written(folder, entry.filename(), checksums)) fs::remove(entry);
  }
  fs::remove(folder / kMergeRecordFile);
}

bool holds_model_files(const fs::path& folder) {
  return std::ranges::any_of(entries_of(folder), is_model_file);
}

MergedFolder::MergedFolder(const MergeRequest& request)
    : request_(request), staged_(request.output, request.overwrite) {
  const fs::path& folder = staged_.path();
  if (has_entry(folder / kAdapterConfigFile) || has_entry(folder / kRunRecordFile)) {
    throw InputError(
        "{}: it holds an adapter or a training run, which a merge never replaces; choose another folder",
        request.output);
  }
  // A job's lock on its output folder covers the merged/ in there.
  const fs::path above = (fs::absolute(request.output) / "..").lexically_normal();
  if (!request.is_part_of_run && holds_model_files(folder) && has_entry(above / kRunRecordFile))
    lock_folder(above);
}

void MergedFolder::refuse_base(const fs::path& base_folder) const {
  const auto is_in_output = [&](const fs::path& file) {
    return fs::exists(file) && fs::canonical(file).parent_path() == staged_.path();
  };
  // The base's files may be links into the output.
  if (fs::canonical(base_folder) != staged_.path() &&
      std::ranges::none_of(entries_of(base_folder), is_in_output))
    return;
  throw InputError("{}: it holds the base model, which a merge never replaces; choose another folder",
                   request_.output);
}

const fs::path& MergedFolder::begin() {
  staged_.begin();
  return staged_.temporary_path();
}

void MergedFolder::make_way(const std::string& adapter) const {
  const fs::path& folder = staged_.path();
  const std::optional<MergeRecord> earlier = MergeRecord::read(folder);
  // Nobody asked a run to replace the merge of another adapter.
  if (earlier && (!request_.is_part_of_run || earlier->adapter == adapter)) earlier->remove_files(folder);
  set_aside(folder, kConfigFile);
  for (const fs::path& entry : entries_of(folder)) {
    if (is_model_file(entry)) set_aside(folder, entry.filename());
  }
}

void MergedFolder::commit(const fs::path& adapter_weights) {
  const std::string adapter = quick_digest(adapter_weights);
  OrderedJson record{{"format_version", kRunFormatVersion}, {"adapter", adapter}};
  if (const std::optional<TrainedRows> rows = TrainedRows::read(adapter_weights.parent_path()))
    record["rows"] = rows->json();
  for (const fs::path& file : entries_of(staged_.temporary_path())) {
    if (!fs::is_regular_file(file)) continue;
    record["checksums"][file.filename().string()] = quick_digest(file);
    if (const fs::path old = staged_.path() / file.filename(); fs::is_regular_file(fs::symlink_status(old)))
      fs::permissions(file, fs::status(old).permissions());
  }
  StagedFile(staged_.temporary_path() / kMergeRecordFile, record.dump(2) + "\n").commit();
  make_way(adapter);
  staged_.commit(kMergeRecordFile, kConfigFile);
}

}  // namespace peftrun
