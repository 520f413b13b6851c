#include "merge/merged_folder.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "adapter/peft/peft_config.hpp"
#include "adapter/peft/trained_base.hpp"
#include "adapter/peft/trained_rows.hpp"
#include "adapter/setup/path_regex.hpp"
#include "core/files/folders.hpp"
#include "formats/safetensors.hpp"
#include "hub/hub.hpp"
#include "text/chat/template_files.hpp"

namespace peftrun {
namespace {

constexpr const char* kConfigFile = "config.json";  // No loader takes a folder without it.

bool is_weights_file(const std::string& name) {
  const PathRegex weights(
      R"((model(-\d+-of-\d+)?\.safetensors|pytorch_model(-\d+-of-\d+)?\.bin)(\.index\.json)?)", name);
  return weights.matches(name);
}

bool is_model_file(const std::string& name) {
  return is_weights_file(name) || name == kConfigFile || name == "generation_config.json" ||
         name == kNamedTemplatesFolder || std::ranges::count(kProcessorFiles, name) > 0 ||
         std::ranges::count(tokenizer_file_names(), name) > 0;
}

}  // namespace

void check_edited_file(const fs::path& file) {
  if (fs::is_empty(file)) throw InputError("{}: it is empty", file.string());
  if (file.extension() == ".safetensors") open_safetensors(file);
  if (file.extension() == ".json") read_json_object(file);
}

std::optional<MergeRecord> MergeRecord::read(const fs::path& folder) try {
  const std::optional<JsonFields> record = open_run_record(folder, kMergeRecordFile);
  if (!record) return std::nullopt;
  return MergeRecord{record->required(&JsonFields::text, "adapter"), read_checksums(*record)};
} catch (const InputError&) {
  return std::nullopt;
}

bool MergeRecord::is_whole(const fs::path& folder) const try {
  for (const auto& [name, checksum] : checksums) {
    if (is_as_written(folder, name, checksums)) continue;
    if (is_weights_file(name) || !fs::exists(folder / name)) return false;
    check_edited_file(folder / name);
  }
  return !checksums.empty();
} catch (const InputError&) {
  return false;
}

void MergeRecord::remove_files(const fs::path& folder) const {
  if (is_as_written(folder, kConfigFile, checksums)) fs::remove(folder / kConfigFile);
  for (const fs::path& entry : entries_of(folder)) {
    if (is_as_written(folder, entry.filename(), checksums)) fs::remove(entry);
  }
  fs::remove(folder / kMergeRecordFile);
}

std::vector<std::string> model_files_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::path& entry : entries_of(folder)) {
    if (is_model_file(entry.filename())) names.push_back(entry.filename());
  }
  return names;
}

bool reads_from(const fs::path& input, const fs::path& folder) {
  std::error_code absent;
  const auto is_in_folder = [&](const fs::path& file) {
    return fs::is_regular_file(file) && fs::equivalent(fs::canonical(file).parent_path(), folder, absent);
  };
  return fs::equivalent(input, folder, absent) || std::ranges::any_of(entries_of(input), is_in_folder);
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
  if (!request.is_part_of_run && !model_files_in(folder).empty() && has_entry(above / kRunRecordFile))
    lock_folder(above);
}

void MergedFolder::refuse_base(const fs::path& base_folder) const {
  if (!reads_from(base_folder, staged_.path())) return;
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
  for (const std::string& name : model_files_in(folder)) set_aside(folder, name);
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
