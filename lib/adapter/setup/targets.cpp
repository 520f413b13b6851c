#include "adapter/setup/targets.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "adapter/peft/refused_targets.hpp"
#include "adapter/peft/tensor_keys.hpp"
#include "adapter/setup/path_regex.hpp"
#include "core/strings.hpp"
#include "model/weights/expert_paths.hpp"
#include "model/weights/stored_names.hpp"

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

Modules match_targets(const Targets& targets, Modules candidates, const ModelSpec& model,
                      const std::string& place) {
  const ExpertTargets experts = model.family->expert_targets;
  const bool needs_parameters = experts == ExpertTargets::kByParameter && model.experts > 0;
  if (needs_parameters)
    std::erase_if(candidates, [](const Module& module) { return module.is_expert_or_router(); });
  const std::string advice =
      needs_parameters ? ". As in PEFT, this family's routed experts are named in adapter.target_parameters"
                       : "";
  const PathTest matches = in_either_decoder(path_test(targets, place), model);
  if (targets.kind == Targets::Kind::kRegex) {
    check_matches(
        matches, targets.regex, candidates, place,
        ". A single string is a regex over the whole path; write names as a list, such as [q_proj, v_proj]" +
            advice);
  }
  for (const std::string& name : targets.names) {
    check_matches(in_either_decoder([&](const std::string& path) { return ends_path(path, name); }, model),
                  name, candidates, place, advice);
  }
  Modules modules = filtered(std::move(candidates), matches);
  if (targets.kind == Targets::Kind::kAllLinear) {
    std::erase_if(modules, [&](const Module& module) {
      return module.kind != Module::Kind::kLinear || is_refused_by_peft(*model.family, module.path) ||
             (module.part == Module::Part::kRouter && experts == ExpertTargets::kByName);
    });
  }
  return modules;
}

bool names_parameter_of(const std::vector<std::string>& parameters, const std::string& path) {
  const std::optional<std::string> fused = parameters.empty() ? std::nullopt : fused_parameter(path);
  return fused && std::ranges::any_of(parameters, [&](const std::string& name) {
           return ends_path(*fused, name) || other_decoder_path(*fused) == name;
         });
}

Modules match_parameters(const std::vector<std::string>& parameters, const ModelSpec& model,
                         const std::string& place) {
  if (parameters.empty()) return {};
  const Modules modules =
      filtered(all_modules(model), [](const std::string& path) { return fused_parameter(path).has_value(); });
  if (modules.empty())
    throw InputError("{}: this {} model has no experts; remove the setting", place, model.family->model_type);
  for (const std::string& name : parameters) {
    if (std::ranges::any_of(modules,
                            [&](const Module& module) { return names_parameter_of({name}, module.path); }))
      continue;
    std::set<std::string> examples;
    for (const Module& module : modules) {
      if (module.layer == modules.front().layer) examples.insert(*fused_parameter(module.path));
    }
    throw InputError("{}: '{}' matches no fused weight; give an ending of one, such as {}", place, name,
                     join(std::vector(examples.begin(), examples.end())));
  }
  return filtered(modules, [&](const std::string& path) { return names_parameter_of(parameters, path); });
}

std::string other_decoder_path(const std::string& path) {
  constexpr std::string_view kAlone = "model.";
  constexpr std::string_view kBesideTowers = "model.language_model.";
  if (path.starts_with(kBesideTowers)) return std::string(kAlone) + path.substr(kBesideTowers.size());
  return path.starts_with(kAlone) ? std::string(kBesideTowers) + path.substr(kAlone.size()) : path;
}

PathTest in_either_decoder(PathTest test, const ModelSpec& model) {
  if (model.family->keeps_saved_names) {
    test = [test, names = ModelSpec{.family = model.family}](const std::string& path) {
      return test(path) || test(saved_path(names, path));
    };
  }
  if (!model.family->has_text_class) return test;
  return [test = std::move(test)](const std::string& path) {
    return test(path) || test(other_decoder_path(path));
  };
}

bool saves_module(const std::string& name, const Module& module, const ModelSpec& model) {
  // There an expert's own projections are no modules.
  const bool is_fused =
      module.part == Module::Part::kExpert && model.family->expert_targets == ExpertTargets::kByParameter;
  if (is_fused && name.find(".experts.") == std::string::npos && ends_path(module.path, name)) return false;
  return covers_path(module.path, name) ||
         (model.family->has_text_class && other_decoder_path(module.path) == name);
}

Modules match_saved(const std::vector<std::string>& names, const ModelSpec& model, const std::string& place) {
  const Modules modules = all_modules(model);
  Modules adaptable = modules;
  std::erase_if(adaptable, [](const Module& module) { return !module.is_adaptable(); });
  for (const std::string& name : names) {
    bool is_found = false;
    for (const Module& module : modules) {
      if (!saves_module(name, module, model)) continue;
      is_found = true;
      if (!module.is_adaptable())
        throw InputError(
            "{}: '{}' takes in {}, which cannot be trained; name only linear layers, norms, the embedding or "
            "lm_head",
            place, name, module.path);
    }
    check_matches([&](const std::string& /*path*/) { return is_found; }, name, adaptable, place);
  }
  std::erase_if(adaptable, [&](const Module& module) {
    return std::ranges::none_of(names,
                                [&](const std::string& name) { return saves_module(name, module, model); });
  });
  return adaptable;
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
