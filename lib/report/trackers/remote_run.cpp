#include "report/trackers/remote_run.hpp"

#include <nlohmann/json.hpp>

#include "config/load.hpp"
#include "config/sections/output.hpp"
#include "hub/names.hpp"
#include "run/shared_names.hpp"

namespace peftrun {

RunDescription::RunDescription(const Config& config, std::string tracking_id)
    : id(std::move(tracking_id)),
      folder((fs::absolute(config.output->dir) / "").lexically_normal().parent_path()),
      project(config.output->project),
      given_name(config.output->run_name) {
  const Json sections = to_json(shareable_config(config));
  Json flat = Json::object();
  for (const auto& [section, values] : sections.items()) {
    for (const auto& [key, value] : values.items()) {
      if (!value.is_null()) flat[fmt::format("{}.{}", section, key)] = value;
    }
  }
  settings = tracker_json(flat);
}

bool RunDescription::is_trial() const {
  constexpr std::string_view kTrial = "trial-";
  const std::string last = fs::path(folder).filename();
  return last.starts_with(kTrial) && hub::parse_count(last.substr(kTrial.size()));
}

std::string RunDescription::job_name(const std::optional<std::string>& other_name) const {
  const fs::path job = is_trial() ? fs::path(folder).parent_path() : fs::path(folder);
  return given_name.value_or(other_name.value_or(job.filename().string()));
}

std::string RunDescription::name(const std::optional<std::string>& other_name) const {
  return job_name(other_name) + (is_trial() ? "/" + fs::path(folder).filename().string() : "");
}

std::string tracker_json(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace peftrun
