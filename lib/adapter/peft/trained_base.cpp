#include "adapter/peft/trained_base.hpp"

#include <nlohmann/json.hpp>

#include "core/console/log.hpp"
#include "core/files/home_folder.hpp"
#include "quant/stored_formats.hpp"

namespace peftrun {

std::optional<JsonFields> open_run_record(const fs::path& folder, const char* name) {
  if (!has_entry(folder / name)) return std::nullopt;
  JsonFields record = JsonFields::read(folder / name);
  const int64_t version = record.required(&JsonFields::count, "format_version");
  if (version > kRunFormatVersion) {
    throw record.error(
        "format_version",
        fmt::format("is {}, and this peftrun reads up to {}; upgrade peftrun", version, kRunFormatVersion));
  }
  return record;
}

Checksums read_checksums(const JsonFields& record) {
  const JsonFields listed = record.required(&JsonFields::object, "checksums");
  Checksums checksums;
  for (const std::string& name : listed.keys()) checksums[name] = listed.required(&JsonFields::text, name);
  return checksums;
}

std::string locate_base(const std::string& name, const fs::path& adapter_folder) {
  const std::optional<JsonFields> record = open_run_record(adapter_folder);
  const std::optional<JsonFields> base = record ? record->object("base") : std::nullopt;
  if (base && base->text("name") == name) {
    std::string folder = expand_home(base->text("folder").value_or(""));
    if (fs::is_directory(folder)) return folder;
  }
  return expand_home(name);
}

std::optional<TrainedBase> TrainedBase::read(const fs::path& adapter_folder) {
  const std::optional<JsonFields> record = open_run_record(adapter_folder);
  if (!record) return std::nullopt;
  const JsonFields base = record->required(&JsonFields::object, "base");
  const std::string quantization = base.required(&JsonFields::text, "quantization");
  const Codec* codec = find_codec(quantization, base.flag("double_quant").value_or(false));
  if (codec == nullptr) {
    throw base.error("quantization",
                     fmt::format("is '{}', which this peftrun does not know; upgrade peftrun", quantization));
  }
  const bool has_gone_on = record->flag("finished") == false && has_entry(adapter_folder / "checkpoints");
  return TrainedBase{.path = base.required(&JsonFields::text, "path"),
                     .fingerprint = base.required(&JsonFields::text, "fingerprint"),
                     .codec = codec,
                     .included = record->texts("included_adapters").value_or(std::vector<std::string>()),
                     .unfinished_run = has_gone_on ? std::optional(adapter_folder) : std::nullopt};
}

void TrainedBase::warn_if_not(const std::string& other_fingerprint, const std::string& other_path) const {
  if (unfinished_run) {
    log::warn(
        "{}: its run is unfinished, and this is the adapter that it saved earlier; the newest weights are in "
        "{}",
        unfinished_run->string(), (*unfinished_run / "checkpoints").string());
  }
  if (fingerprint == other_fingerprint) return;
  log::warn(
      "the adapter was trained on other weights than those in {}: the fingerprint differs from that of {} at "
      "the time",
      other_path, path);
}

}  // namespace peftrun
