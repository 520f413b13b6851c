#include "run/push/local_paths.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "adapter/peft/peft_config.hpp"
#include "adapter/peft/trained_base.hpp"
#include "core/console/log.hpp"
#include "core/files/small_file.hpp"
#include "core/json.hpp"
#include "core/strings.hpp"
#include "hub/names.hpp"
#include "run/file_names.hpp"

namespace peftrun {
namespace {

// A name within the working directory gives away no place.
bool is_local_path(const std::string& text) {
  return (text.starts_with('/') || text.starts_with("~/") || text.starts_with("../")) && text.size() > 3 &&
         text.find_first_of("\n<") == std::string::npos;
}

std::set<std::string> local_paths_in(const fs::path& file) {
  std::set<std::string> paths;
  for (const Json& value : read_json_object(file).flatten()) {
    if (value.is_string() && is_local_path(value.get<std::string>())) paths.insert(value.get<std::string>());
  }
  return paths;
}

}  // namespace

void warn_of_local_paths(const fs::path& folder, const PushedFiles& files) {
  std::set<std::string> paths;
  std::vector<std::string> telling;
  for (const std::string& name : files.names) {
    if (name != kRunRecordFile && !name.ends_with("config.json")) continue;
    const std::set<std::string> found = local_paths_in(folder / name);
    if (!found.empty()) telling.push_back(name);
    paths.insert(found.begin(), found.end());
  }
  if (files.names.contains(kModelCardFile)) {
    const std::string card = read_small_file(folder / kModelCardFile);
    if (std::ranges::any_of(paths,
                            [&](const std::string& path) { return card.find(path) != std::string::npos; }))
      telling.emplace_back(kModelCardFile);
  }
  if (!paths.empty())
    log::warn("these local paths can be read in {}: {}", join(telling),
              join(std::vector(paths.begin(), paths.end())));
  if (!files.is_adapter) return;
  const Json base = read_json_object(folder / kAdapterConfigFile).value("base_model_name_or_path", Json());
  if (base.is_string() && !hub::is_repo_id(base.get<std::string>())) {
    log::warn(
        "the adapter's base is a local folder, so others must name their own; if the hub has it, put its id "
        "in "
        "base_model_name_or_path of {}",
        kAdapterConfigFile);
  }
}

}  // namespace peftrun
