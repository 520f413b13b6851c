#include "text/chat/template_files.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json_fields.hpp"
#include "core/strings.hpp"
#include "text/chat/builtin_templates.hpp"
#include "text/tokenizer/tekken.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace peftrun {
namespace {

constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr const char* kSettingsFile = "tokenizer_config.json";
constexpr const char* kKey = "chat_template";

// One template, a list of {name, template}, or a map from names.
TemplateSources read_from_settings(const JsonFields& settings) {
  const JsonFields field = settings[kKey];
  TemplateSources sources;
  const auto add = [&](const std::string& name, const JsonFields& source) {
    sources[name] = {source.place(), source.as_text()};
  };
  if (field.json().is_array()) {
    for (const JsonFields& item : field.items()) add(item["name"].as_text(), item["template"]);
  } else if (field.json().is_object()) {
    for (const std::string& name : field.keys()) add(name, field[name]);
  } else if (field.given()) {
    add("default", field);
  }
  std::erase_if(sources, [](const auto& entry) { return entry.second.text.empty(); });
  return sources;
}

TemplateSources read_from_files(const fs::path& folder) {
  TemplateSources sources;
  const auto add = [&](const std::string& name, const fs::path& path) {
    sources[name] = {path.string(), read_text_file(path)};
  };
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / kNamedTemplatesFolder, absent)) {
    if (entry.path().extension() == ".jinja") add(entry.path().stem().string(), entry.path());
  }
  if (fs::exists(folder / kTemplateFile, absent)) add("default", folder / kTemplateFile);
  return sources;
}

// A multimodal model may have given its template to its processor alone.
TemplateSources read_from_processor(const fs::path& folder) {
  for (const char* const name : {"chat_template.json", "processor_config.json"}) {
    if (!has_entry(folder / name)) continue;
    TemplateSources sources = read_from_settings(JsonFields::read(folder / name));
    if (!sources.empty()) return sources;
  }
  return {};
}

TemplateSource read_choice(const std::string& choice, const std::string& setting,
                           const TemplateSources& own) {
  if (choice.find("{{") != std::string::npos || choice.find("{%") != std::string::npos)
    return {setting, choice};
  if (own.contains(choice)) return own.at(choice);
  const auto& builtins = text::builtin_templates();
  if (builtins.contains(choice)) return {"the built-in template " + choice, builtins.at(choice)};
  std::error_code error;
  if (fs::exists(choice, error)) {
    TemplateSource source{choice, read_text_file(choice)};
    if (!choice.ends_with(".json") && source.text.find('{') != std::string::npos) return source;
    throw InputError("{}: '{}' is not a Jinja template; give a file that holds the template alone", setting,
                     choice);
  }
  std::vector<std::string> names{"none"};
  for (const auto& [name, source] : builtins) names.push_back(name);
  for (const auto& [name, source] : own) names.push_back(name);
  throw InputError(
      "{}: '{}' is no file, no template's text and no template's name; did you mean {}? The names are {}",
      setting, choice, nearest_name(choice, names), join(names));
}

// The value of the settings' key.
Json as_setting(const TemplateSources& sources) {
  if (sources.size() == 1 && sources.contains("default")) return sources.at("default").text;
  Json list;
  for (const auto& [name, source] : sources) list.push_back({{"name", name}, {"template", source.text}});
  return list;
}

// transformers lets the file win, but other tools read only the settings, so the two must not disagree.
void store(const TemplateSources& sources, Json settings, const TemplateSources& in_settings,
           TokenizerFileSet& files) {
  const Json wanted = as_setting(sources);
  files.erase(kTemplateFile);
  if (wanted.is_string()) files[kTemplateFile] = wanted.get<std::string>();
  if (wanted == as_setting(in_settings) || (wanted.is_string() && in_settings.empty())) return;
  settings.erase(kKey);
  if (!wanted.is_null()) settings[kKey] = wanted;
  files[kSettingsFile] = text::settings_text(std::move(settings));
}

JsonFields settings_in(const TokenizerFileSet& files, const fs::path& folder) {
  return JsonFields::parse(files.contains(kSettingsFile) ? files.at(kSettingsFile) : "{}",
                           (folder / kSettingsFile).string());
}

}  // namespace

bool has_chat_template(const fs::path& folder, const TokenizerFileSet& files) {
  return !read_from_files(folder).empty() || !read_from_settings(settings_in(files, folder)).empty() ||
         !read_from_processor(folder).empty();
}

TemplateSources choose_templates(const std::optional<std::string>& choice, const std::string& setting,
                                 const fs::path& folder, TokenizerFileSet& files) {
  const JsonFields settings = settings_in(files, folder);
  const TemplateSources in_settings = read_from_settings(settings);
  TemplateSources sources = folder.empty() ? TemplateSources() : read_from_files(folder);
  if (sources.empty()) sources = in_settings;
  if (sources.empty() && !folder.empty()) sources = read_from_processor(folder);
  const Json own = as_setting(sources);
  if (choice == "none") {
    sources.clear();
  } else if (choice) {
    constexpr std::string_view kFallback = "default or ";
    const bool is_fallback = choice->starts_with(kFallback);
    TemplateSource chosen = read_choice(choice->substr(is_fallback ? kFallback.size() : 0), setting, sources);
    if (!is_fallback || sources.empty()) sources = {{"default", std::move(chosen)}};
  }
  if (as_setting(sources) != own) text::drop_tekken(files, "this chat template");
  store(sources, settings.json(), in_settings, files);
  return sources;
}

}  // namespace peftrun
