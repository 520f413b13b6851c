#include "adapter/setup/targets.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "adapter/peft/tensor_keys.hpp"
#include "adapter/setup/path_regex.hpp"
#include "core/strings.hpp"
#include "model/weights/expert_paths.hpp"

namespace peftrun {
namespace {

void check_matches(const PathTest& matches, const std::string& pattern, const Modules& candidates,
                   const std::string& place, std::string_view advice = "") {
  if (std::ranges::any_of(candidates, matches, &Module::path)) return;
  const auto example = std::ranges::find(candidates, Module::Kind::kLinear, &Module::kind);
  throw InputError("{}: '{}' matches no layer that can take it; this model has {}, as in {}{}", place,
                   pattern, join(short_names(paths_of(candidates), candidates)), example->path, advice);
}

Modules filtered(Modules modules, const PathTest& matches) {
  std::erase_if(modules, [&](const Module& module) { return !matches(module.path); });
  return modules;
}

}  // namespace

bool ends_path(const std::string& path, const std::string& name) {
  return path == name || path.ends_with("." + name) || (path == kHeadPath && name == "embed_out");
}

bool covers_path(const std::string& path, const std::string& name) {
  return ends_path(path, name) || ("." + path + ".").find("." + name + ".") != std::string::npos ||
         (is_router_path(path) && ends_path(common_spelling(path), name));
}

PathTest path_test(const Targets& targets, const std::string& place) {
  if (targets.kind == Targets::Kind::kAllLinear) {
    return [](const std::string& path) { return !is_embedding_or_head_path(path); };
  }
  if (targets.kind == Targets::Kind::kRegex) {
    return [regex = PathRegex(targets.regex, place)](const std::string& path) { return regex.matches(path); };
  }
  // A list can hold thousands of whole paths, so the path's endings are looked up in it.
  return [names = std::set(targets.names.begin(), targets.names.end())](const std::string& path) {
    for (size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
      if (names.contains(path.substr(dot + 1))) return true;
    }
    return names.contains(path) || (path == kHeadPath && names.contains("embed_out"));
  };
}

Modules match_targets(const Targets& targets, const Modules& candidates, const std::string& place) {
  const PathTest matches = path_test(targets, place);
  if (targets.kind == Targets::Kind::kRegex) {
    check_matches(
        matches, targets.regex, candidates, place,
        ". A single string is a regex over the whole path; write names as a list, such as [q_proj, v_proj]");
  }
  for (const std::string& name : targets.names) {
    check_matches([&](const std::string& path) { return ends_path(path, name); }, name, candidates, place);
  }
  Modules modules = filtered(candidates, matches);
  if (targets.kind == Targets::Kind::kAllLinear) {
    std::erase_if(modules, [](const Module& module) { return !module.is_projection(); });
  }
  if (modules.empty()) throw InputError("{}: it names no layer; list some, or use all-linear", place);
  return modules;
}

Modules match_saved(const std::vector<std::string>& names, const ModelSpec& model, const std::string& place) {
  Modules modules = all_modules(model);
  std::erase_if(modules, [](const Module& module) { return module.kind == Module::Kind::kPositions; });
  for (const std::string& name : names) {
    check_matches([&](const std::string& path) { return covers_path(path, name); }, name, modules, place);
  }
  return filtered(modules, [&](const std::string& path) {
    return std::ranges::any_of(names, [&](const std::string& name) { return covers_path(path, name); });
  });
}

std::vector<std::string> short_names(const std::vector<std::string>& paths, const Modules& all) {
  const auto leaf = [](const std::string& path) { return path.substr(path.rfind('.') + 1); };
  std::map<std::string, int64_t> left_out;
  for (const Module& module : all) ++left_out[leaf(module.path)];
  for (const std::string& path : paths) --left_out[leaf(path)];
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const std::string& path : paths) {
    const bool means_all = layer_of(path) && left_out[leaf(path)] == 0;
    const std::string name = means_all || is_embedding_path(path) ? leaf(path) : path;
    if (seen.insert(name).second) names.push_back(name);
  }
  return names;
}

std::vector<std::string> paths_of(const Modules& modules) {
  std::vector<std::string> paths;
  paths.reserve(modules.size());
  for (const Module& module : modules) paths.push_back(module.path);
  return paths;
}

}  // namespace peftrun
