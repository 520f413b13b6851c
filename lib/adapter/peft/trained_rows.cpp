#include "adapter/peft/trained_rows.hpp"

#include <nlohmann/json.hpp>

#include "adapter/peft/trained_base.hpp"

namespace peftrun {

std::optional<TrainedRows> TrainedRows::read(const fs::path& folder) {
  std::optional<JsonFields> record = open_run_record(folder);
  if (!record) record = open_run_record(folder, kMergeRecordFile);
  const auto section = [&](std::initializer_list<const char*> keys) {
    std::optional<JsonFields> fields = record;
    for (const char* key : keys) fields = fields ? fields->object(key) : std::nullopt;
    return fields;
  };
  // A record from before `rows` has two of its values among the settings.
  const std::optional<JsonFields> rows = section({"rows"});
  const std::optional<JsonFields> data = rows ? rows : section({"config", "data"});
  if (!data) return std::nullopt;
  const std::optional<JsonFields> arguments =
      rows ? rows->object("template_args") : section({"config", "tokenizer", "template_args"});
  return TrainedRows{.format = rows ? rows->text("format").value_or("") : "",
                     .chat_template = rows ? rows->flag("chat_template") : std::nullopt,
                     .template_args = arguments ? arguments->json().dump() : "{}",
                     .empty_system = data->flag("empty_system").value_or(false)};
}

OrderedJson TrainedRows::json() const {
  return {{"format", format.empty() ? OrderedJson() : OrderedJson(format)},
          {"chat_template", chat_template ? OrderedJson(*chat_template) : OrderedJson()},
          {"template_args", OrderedJson::parse(template_args)},
          {"empty_system", empty_system}};
}

}  // namespace peftrun
