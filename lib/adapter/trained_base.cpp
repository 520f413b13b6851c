#include "adapter/trained_base.hpp"

#include <nlohmann/json.hpp>

#include "core/log.hpp"

namespace peftrun {

std::optional<JsonFields> open_run_record(const fs::path& folder) {
  if (!fs::exists(folder / kRunRecordFile)) return std::nullopt;
  JsonFields record = JsonFields::read(folder / kRunRecordFile);
  const int64_t version = record.required(&JsonFields::count, "format_version");
  if (version > kRunFormatVersion) {
    throw record.error(
        "format_version",
        fmt::format("is {}, and this peftrun reads up to {}; upgrade peftrun", version, kRunFormatVersion));
  }
  return record;
}

std::optional<TrainedBase> TrainedBase::read(const fs::path& adapter_folder) {
  const std::optional<JsonFields> record = open_run_record(adapter_folder);
  if (!record) return std::nullopt;
  const JsonFields base = record->required(&JsonFields::object, "base");
  const std::string quantization = base.required(&JsonFields::text, "quantization");
  const std::optional<WeightEncoding> encoding =
      encoding_named(quantization, base.flag("double_quant").value_or(false));
  if (!encoding) {
    throw base.error("quantization",
                     fmt::format("is '{}', which this peftrun does not know; upgrade peftrun", quantization));
  }
  const auto section = [&](std::initializer_list<const char*> keys) {
    std::optional<JsonFields> fields = record;
    for (const char* key : keys) fields = fields ? fields->object(key) : std::nullopt;
    return fields;
  };
  const std::optional<JsonFields> template_args = section({"config", "tokenizer", "template_args"});
  const std::optional<JsonFields> data = section({"config", "data"});
  return TrainedBase{.path = base.required(&JsonFields::text, "path"),
                     .fingerprint = base.required(&JsonFields::text, "fingerprint"),
                     .encoding = *encoding,
                     .included = record->texts("included_adapters").value_or(std::vector<std::string>()),
                     .template_args = template_args ? template_args->json().dump() : "",
                     .empty_system = data && data->flag("empty_system").value_or(false)};
}

void TrainedBase::warn_if_not(const std::string& other_fingerprint, const std::string& other_path) const {
  if (fingerprint == other_fingerprint) return;
  log::warn(
      "the adapter was trained on other weights than those in {}: the fingerprint differs from that of {} at "
      "the time",
      other_path, path);
}

}  // namespace peftrun
