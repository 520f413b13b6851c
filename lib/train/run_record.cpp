#include "train/run_record.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "config/load.hpp"
#include "core/version.hpp"
#include "shard/unit_layout.hpp"

namespace peftrun {

std::string run_record_text(const Job& job, int64_t steps, const std::vector<std::string>& files,
                            bool finished) {
  const ModelConfig& model = job.config.model;
  OrderedJson record{{"format_version", kRunFormatVersion},
                     {"peftrun_version", version()},
                     {"finished", finished},
                     {"steps", steps},
                     {"base",
                      {{"path", model.path},
                       {"fingerprint", job.fingerprints.at("base")},
                       {"quantization", name_of(model.quantization)},
                       {"double_quant", is_nested(Storage::from(model, job.compute.dtype).linear_encoding)},
                       {"compute_dtype", dtype_name(job.compute.dtype)}}},
                     {"fingerprints", job.fingerprints},
                     {"included_adapters", job.included_adapters},
                     {"files", files},
                     {"config", to_json(job.config)}};
  if (job.config.batch_ranks) record["batch_ranks"] = *job.config.batch_ranks;
  return record.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::optional<StoredRun> read_run_record(const fs::path& folder, const Job& job, int64_t steps) {
  const std::optional<JsonFields> record = open_run_record(folder);
  if (!record) return std::nullopt;
  StoredRun run{
      .finished = record->required(&JsonFields::flag, "finished"),
      .files = record->required(&JsonFields::texts, "files"),
      .differences = result_differences(record->required(&JsonFields::object, "config").json(), job.config)};
  for (const std::string& name : run.files) {
    if (name.empty() || fs::path(name).filename() != name)
      throw record->error("files", "holds a path, not a file's name; remove it");
  }
  const auto is_length = [](const std::string& line) {
    return line.starts_with("train.epochs:") || line.starts_with("train.max_steps:");
  };
  if (const Json planned = record->json().value("steps", Json());
      planned.is_number() && !run.differences.empty() && std::ranges::all_of(run.differences, is_length)) {
    run.is_extended = planned < steps;
    if (planned <= steps) {
      run.differences.clear();
    } else {
      run.differences.back() +=
          fmt::format(" (a run of {} steps can be made longer, but not shorter)", planned.dump());
    }
  }
  if (!run.differences.empty()) return run;  // A changed setting explains a changed fingerprint.
  const JsonFields fingerprints = record->required(&JsonFields::object, "fingerprints");
  for (const auto& [what, fingerprint] : job.fingerprints) {
    if (fingerprints.text(what).value_or(fingerprint) != fingerprint)
      run.differences.push_back("the content of the " + what);
  }
  return run;
}

}  // namespace peftrun
