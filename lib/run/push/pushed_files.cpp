#include "run/push/pushed_files.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "adapter/peft/adapter_writer.hpp"
#include "adapter/peft/stored_adapter.hpp"
#include "adapter/peft/trained_base.hpp"
#include "adapter/peft/trained_rows.hpp"
#include "adapter/setup/path_regex.hpp"
#include "core/files/folders.hpp"
#include "core/strings.hpp"
#include "formats/weight_files.hpp"
#include "hub/hub.hpp"
#include "merge/merged_folder.hpp"
#include "run/checkpoint_folders.hpp"
#include "run/file_names.hpp"
#include "text/chat/template_files.hpp"

namespace peftrun {
namespace {

bool has_form(const std::string& name, const char* pattern) { return PathRegex(pattern, name).matches(name); }

bool is_card_or_licence(const std::string& name) {
  return name == kModelCardFile || name == kLossChartFile ||
         has_form(name, R"((LICEN[CS]E|NOTICE|USE_POLICY)(\.md|\.txt)?)");
}

// The user may have edited any file but the weights, and removed those that no loader reads.
void check_finished_run(const fs::path& folder) {
  const std::optional<JsonFields> record = open_run_record(folder);
  if (!record) return;
  if (has_entry(folder / kStateFile)) {
    throw InputError(
        "{}: it is a checkpoint, and those are never uploaded; finish the run, with output.final=best for "
        "its best step, and push the run's folder",
        folder.string());
  }
  if (!record->flag("finished").value_or(true))
    throw InputError("{}: its run is not finished; run `peftrun train` again to finish it", folder.string());
  const Checksums checksums = record->has("checksums") ? read_checksums(*record) : Checksums();
  for (const auto& [name, checksum] : checksums) {
    if (!is_loaded_file(name, /*of_adapter=*/true)) continue;
    if (has_entry(folder / name) && (name != kAdapterWeightsFile || is_as_written(folder, name, checksums)))
      continue;
    throw InputError(
        "{}: it is missing or no longer as the run saved it; move it away, and the same `peftrun train` "
        "saves it again",
        (folder / name).string());
  }
}

void check_pushed_model(const fs::path& folder) {
  if (!has_entry(folder / "config.json")) {
    throw InputError("{}: it holds neither an adapter nor a model; give {}", folder.string(),
                     fs::is_directory(folder / "trial-1")
                         ? "one of its trials, such as " + (folder / "trial-1").string()
                         : "a folder with adapter_config.json or config.json");
  }
  open_model_weights(folder);
  if (!open_run_record(folder, kMergeRecordFile)) return;
  const std::optional<MergeRecord> record = MergeRecord::read(folder);
  if (!record || !record->is_whole(folder))
    throw InputError(
        "{}: a file is missing or no longer as the merge wrote it; merge again, with --overwrite",
        folder.string());
}

// The one set of weights that loaders take, under whatever names its index gives.
std::set<std::string> weight_files_in(const fs::path& folder) {
  for (const std::string name : {"model.safetensors", "pytorch_model.bin"}) {
    const std::string index = name + ".index.json";
    if (has_entry(folder / name)) return {name};
    if (!has_entry(folder / index)) continue;
    std::set<std::string> names{index};
    const JsonFields map = JsonFields::read(folder / index)["weight_map"];
    for (const Json& file : map.as_object())
      names.insert(fs::path(file.get<std::string>()).lexically_normal());
    return names;
  }
  return {};
}

bool is_weights_name(const std::string& name) {
  return has_form(name,
                  R"((adapter_model|model|pytorch_model)(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?)");
}

}  // namespace

bool is_loaded_file(const std::string& name, bool of_adapter) {
  if (is_weights_name(name)) return name.starts_with("adapter_") == of_adapter;
  return name == (of_adapter ? kAdapterConfigFile : "config.json") ||
         name == (of_adapter ? kRunRecordFile : kMergeRecordFile) || name == "generation_config.json" ||
         std::ranges::count(tokenizer_file_names(), name) > 0 ||
         std::ranges::count(kProcessorFiles, name) > 0 ||
         (fs::path(name).parent_path() == kNamedTemplatesFolder && name.ends_with(".jinja"));
}

PushedFiles PushedFiles::of(const fs::path& folder) {
  if (!fs::is_directory(folder))
    throw InputError("{}: it is not a folder; give an adapter's or a model's", folder.string());
  check_finished_run(folder);
  PushedFiles files{.is_adapter = is_adapter_folder(folder)};
  if (files.is_adapter) {
    StoredAdapter adapter = StoredAdapter::read(folder);
    // A run saves all that it trained, and there is no model here to say which blocks have which layers.
    if (fs::exists(folder / kRunRecordFile)) std::erase_if(adapter.problems, std::mem_fn(&Problem::is_guess));
    adapter.require_sound();
    files.names = {adapter.weights_file.lexically_relative(folder)};
  } else {
    check_pushed_model(folder);
    files.names = weight_files_in(folder);
  }
  std::set<fs::path> entries = entries_of(folder);
  if (fs::is_directory(folder / kNamedTemplatesFolder)) entries.erase(folder / kNamedTemplatesFolder);
  entries.merge(entries_of(folder / kNamedTemplatesFolder));
  for (const fs::path& entry : entries) {
    const std::string name = entry.lexically_relative(folder);
    if (files.names.contains(name)) continue;
    if (fs::is_directory(entry)) {
      files.left_out.insert(name + "/");
    } else if (!find_invalid_utf8(name) && !is_weights_name(name) &&
               (is_loaded_file(name, files.is_adapter) || is_card_or_licence(name))) {
      if (name.ends_with(".json")) check_edited_file(entry);
      files.names.insert(name);
    } else {
      files.left_out.insert(name);
    }
  }
  return files;
}

}  // namespace peftrun
