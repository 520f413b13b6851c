#include "run/run_record.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "adapter/setup/plan.hpp"
#include "config/load.hpp"
#include "config/overrides.hpp"
#include "config/sections/adapter.hpp"
#include "config/sections/model.hpp"
#include "config/sweep.hpp"
#include "core/files/file_digest.hpp"
#include "core/files/home_folder.hpp"
#include "core/version.hpp"
#include "job/requests.hpp"
#include "run/shared_names.hpp"

namespace peftrun {
namespace {

// These only say where the weights and the tokens come from, and the fingerprints say what came.
constexpr std::array kJudgedByContent{"model.path",
                                      "model.revision",
                                      "model.base_adapters",
                                      "adapter.init_from",
                                      "data.train",
                                      "data.eval",
                                      "data.format",
                                      "data.columns",
                                      "data.ignore",
                                      "data.reasoning",
                                      "data.too_long",
                                      "distill.teacher",
                                      "distill.teacher_revision",
                                      "distill.teacher_adapter"};

std::string record_text(const OrderedJson& record) {
  return record.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

bool is_same_path(const Json& one, const Json& other) {
  if (!one.is_string() || !other.is_string()) return false;
  std::error_code absent;
  const fs::path first = expand_home(one.get<std::string>());
  const fs::path second = expand_home(other.get<std::string>());
  return fs::equivalent(first, second, absent);
}

// Whether adapter.targets as it was `saved` names the layers that the job adapts.
bool names_same_layers(const Json& saved, const RunInfo& info) try {
  Config earlier = info.config;
  earlier.adapter->targets =
      config_from_overrides(std::vector{"adapter.targets=" + saved.dump()}).adapter->targets;
  return plan_new_adapter(adapter_request(earlier), info.model.frozen).targets() ==
         plan_new_adapter(adapter_request(info.config), info.model.frozen).targets();
} catch (const InputError&) {
  return false;
}

// A line for each setting that differs, other than in the spelling of a path or of the targets.
std::vector<std::string> changed_settings(Json saved, const RunInfo& info) {
  const Config shareable = shareable_config(info.config);
  const Json now = to_json(shareable);
  if (const Json::json_pointer place("/adapter/targets");
      saved.contains(place) && saved[place] != now[place] && names_same_layers(saved[place], info))
    saved[place] = now[place];
  for (const char* key : {"/model/path", "/tokenizer/path", "/tokenizer/chat_template"}) {
    const Json::json_pointer place(key);
    if (saved.contains(place) && is_same_path(saved[place], now[place])) saved[place] = now[place];
  }
  // A record without this key is from before other tools' `pad_token` was read, and nothing is padded.
  if (const Json::json_pointer place("/tokenizer/pad_token");
      saved.value("tokenizer", Json::object()).is_object() && !saved.contains(place))
    saved[place] = now[place];
  return result_differences(saved, shareable);
}

// Each line of changed_settings() starts with its key.
bool is_about(const std::string& line, std::span<const char* const> keys) {
  return std::ranges::any_of(keys, [&](const char* key) { return line.starts_with(std::string(key) + ":"); });
}

std::string describe_content(const std::string& what) {
  if (what == "adapter_config") return "the adapter_config.json of model.base_adapters or adapter.init_from";
  if (what.starts_with("adapter")) return "the content of model.base_adapters or adapter.init_from";
  if (what == "base_config") return "the content of the base's config.json";
  return "the content of the " + what;
}

RunFiles read_files(const JsonFields& record) {
  RunFiles files{.names = record.required(&JsonFields::texts, "files"),
                 .events = record.text("events").value_or(""),
                 .tracking_id = record.text("tracking_id").value_or(""),
                 .final_step = record.size("final_step")};
  if (record.has("checksums")) files.checksums = read_checksums(record);
  const auto is_name = [](const std::string& name) {
    return !name.empty() && name != "." && name != ".." && fs::path(name).filename() == name;
  };
  if (!std::ranges::all_of(files.names, is_name))
    throw record.error("files", "holds a path, not a file's name; remove it");
  if (!files.events.empty() && !is_name(files.events))
    throw record.error("events", "holds a path, not a file's name; remove it");
  if (files.tracking_id.find_first_not_of("0123456789abcdef") != std::string::npos)
    throw record.error("tracking_id", "is not hexadecimal; remove it");
  return files;
}

}  // namespace

std::string run_record_text(const RunInfo& info, int64_t steps, const RunFiles& files, bool finished) {
  const Config config = shareable_config(info.config);
  const ModelConfig& model = *config.model;
  OrderedJson base{{"path", model.path},
                   {"fingerprint", info.inputs.fingerprints.at("base")},
                   {"quantization", info.model.storage.linear_codec->name},
                   {"double_quant", info.model.storage.linear_codec->double_quant.value_or(false)},
                   {"compute_dtype", dtype_name(info.dtype)}};
  if (const std::string commit = base_commit(info); !commit.empty()) {
    base["commit"] = commit;
  } else {
    base.update({{"folder", base_folder(info)}, {"name", base_name(info).path_or_id}});
  }
  OrderedJson record{{"format_version", kRunFormatVersion},
                     {"peftrun_version", version()},
                     {"finished", finished},
                     {"steps", steps},
                     {"base", base},
                     {"rows", info.inputs.rows.json()},
                     {"fingerprints", info.inputs.fingerprints},
                     {"included_adapters", info.inputs.included_adapters},
                     {"files", files.names}};
  if (files.final_step) record["final_step"] = *files.final_step;
  if (files.checksums) record["checksums"] = *files.checksums;
  if (!files.events.empty()) record["events"] = files.events;
  if (!files.tracking_id.empty()) record["tracking_id"] = files.tracking_id;
  record["config"] = to_json(config);
  if (config.batch_ranks) record["batch_ranks"] = *config.batch_ranks;
  return record_text(record);
}

void record_file(const fs::path& folder, const std::string& name) {
  OrderedJson record = OrderedJson::parse(read_text_file(folder / kRunRecordFile));
  if (!record.contains("checksums")) return;  // One entry would say that the run wrote no other file.
  record["checksums"][name] = file_digest(folder / name);
  StagedFile(folder / kRunRecordFile, record_text(record)).commit();
}

std::optional<StoredRun> read_run_record(const fs::path& folder, const RunInfo& info, int64_t steps) {
  const std::optional<JsonFields> record = open_run_record(folder);
  if (!record) return std::nullopt;
  const Json planned = record->json().value("steps", Json());
  StoredRun run{.finished = record->required(&JsonFields::flag, "finished"),
                .steps = planned.is_number_integer() ? planned.get<int64_t>() : steps,
                .files = read_files(*record)};
  const Json saved = record->required(&JsonFields::object, "config").json();
  std::vector<std::string> settings = changed_settings(saved, info);

  const JsonFields fingerprints = record->required(&JsonFields::object, "fingerprints");
  std::set<std::string> contents;
  for (const auto& [what, fingerprint] : info.inputs.fingerprints) {
    if (fingerprints.text(what).value_or(fingerprint) != fingerprint) contents.insert(describe_content(what));
  }
  // The adapters' fingerprints do not say whether the last of them is trained.
  const Json::json_pointer init_from("/adapter/init_from");
  const bool had_init_from = saved.contains(init_from) && !saved[init_from].is_null();
  if (contents.empty() && had_init_from == info.config.adapter->init_from.has_value())
    std::erase_if(settings, [](const std::string& line) { return is_about(line, kJudgedByContent); });

  constexpr std::array kLengths{"train.epochs", "train.max_steps"};
  const auto is_length = [&](const std::string& line) { return is_about(line, kLengths); };
  if (!settings.empty() && !info.config.sweep->fixes_length && std::ranges::all_of(settings, is_length)) {
    run.is_extended = run.steps < steps;
    if (run.steps <= steps || !contents.empty()) {
      settings.clear();
    } else {
      settings.back() += fmt::format(" (a run of {} steps can be made longer, but not shorter)", run.steps);
    }
  }
  // A changed setting explains a changed fingerprint.
  run.differences = settings.empty() ? std::vector(contents.begin(), contents.end()) : settings;

  const std::string release = record->text("peftrun_version").value_or("");
  const auto is_data = [](const std::string& line) { return line.ends_with("data"); };
  if (settings.empty() && !contents.empty() && std::ranges::all_of(contents, is_data) &&
      (release != version() || !record->has("rows")))
    run.tokenized_by = release;
  return run;
}

}  // namespace peftrun
