#include "run/shared_names.hpp"

#include "config/objectives/distill.hpp"
#include "config/sections/adapter.hpp"
#include "config/sections/data.hpp"
#include "config/sections/eval.hpp"
#include "config/sections/model.hpp"
#include "config/sections/output.hpp"
#include "config/sections/tokenizer.hpp"
#include "core/files/home_folder.hpp"

namespace peftrun {

Config shareable_config(Config config) {
  const auto abbreviate = [](std::string& path) { path = abbreviate_home(path); };
  abbreviate(config.model->path);
  abbreviate(config.output->dir);
  for (std::string& path : config.model->base_adapters) abbreviate(path);
  auto& distill = config.objectives.get<DistillConfig>();
  for (auto* path : {&config.tokenizer->path, &config.tokenizer->chat_template, &config.adapter->init_from,
                     &distill.teacher, &distill.teacher_adapter}) {
    if (*path) abbreviate(**path);
  }
  // An argument may be a key. One that names a file is not.
  for (ScorerConfig& scorer : config.eval->scorers) {
    std::error_code unknown;
    for (std::string& word : scorer.command)
      word = &word == scorer.command.data() || fs::exists(word, unknown) ? abbreviate_home(word) : "(hidden)";
  }
  for (auto* sources : {&config.data->train, &config.data->eval.sources}) {
    for (DataSource& source : *sources) {
      abbreviate(source.path);
      for (std::string& pattern : source.files) abbreviate(pattern);
    }
  }
  return config;
}

std::string base_commit(const RunInfo& info) {
  return info.inputs.weights_folder == info.config.model->path
             ? ""
             : info.inputs.weights_folder.filename().string();
}

std::string base_folder(const RunInfo& info) {
  if (!base_commit(info).empty()) return {};
  const fs::path whole = (fs::absolute(info.config.model->path) / "").lexically_normal().parent_path();
  return abbreviate_home(whole);
}

// transformers does not expand ~, so a base in the home folder is named from the working directory, as PEFT
// names it, where that is in the home folder too.
BaseName base_name(const RunInfo& info) {
  const std::string folder = base_folder(info);
  if (folder.empty()) return {info.config.model->path, base_commit(info), &info.model.units.spec};
  const std::string here = abbreviate_home(fs::current_path());
  if (!folder.starts_with('~') || !here.starts_with('~')) return {folder, "", &info.model.units.spec};
  const std::string relative = fs::path(folder).lexically_relative(here);
  return {relative.starts_with('.') ? relative : "./" + relative, "", &info.model.units.spec};
}

}  // namespace peftrun
