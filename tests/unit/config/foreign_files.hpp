#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "config/dialects/dialects.hpp"
#include "config/load.hpp"
#include "core/files/scratch_folder.hpp"
#include "core/strings.hpp"
#include "tests/refusal.hpp"

// Loads other tools' files from text, and checks the settings or the errors that they give.
namespace peftrun {

using Strings = std::vector<std::string>;

constexpr const char* kTrl = "model_name_or_path: m\nuse_peft: true\ndataset_name: d\n";
constexpr const char* kMixer =
    "model_name_or_path: m\nuse_peft: true\ndataset_mixer: {a/b: 1.0, c/d: 0.25}\n";
constexpr const char* kAxolotl = "base_model: m\nadapter: lora\ndatasets: [{path: d}]\n";

inline Config load_foreign(const std::string& text, const Strings& overrides = {},
                           const std::string& name = "job.yaml") {
  const ScratchFolder folder;
  return load_config(folder.write(name, text), overrides);
}

// Lines to add to a file, overrides, and either the settings that follow, as JSON members, or part of the
// error.
struct Translated {
  std::string lines;
  std::string expected;
  Strings overrides;
};

inline void check_settings(const std::string& start, std::initializer_list<Translated> cases) {
  for (const auto& [lines, expected, overrides] : cases) {
    INFO(lines << " " << join(overrides));
    const Config config = load_foreign(start + lines, overrides);
    const Json settings = to_json(config);
    const Json members = Json::parse("{" + expected + "}");
    for (const auto& [key, value] : members.items()) {
      INFO(key);
      const size_t dot = key.find('.');
      const Json& found = settings.at(key.substr(0, dot)).at(key.substr(dot + 1));
      CHECK(found.dump() == (found == value ? found : value).dump());
    }
    CHECK(result_differences(settings, load_foreign(to_yaml(config))).empty());
  }
}

inline void check_errors(const std::string& start, std::initializer_list<Translated> cases,
                         const std::string& name = "job.yaml") {
  for (const auto& [lines, expected, overrides] : cases) {
    const std::string message = refusal_of([&] { load_foreign(start + lines, overrides, name); });
    CHECK_THAT(message, Catch::Matchers::ContainsSubstring(expected));
  }
}

inline config::Translation translated(const std::string& text) {
  return config::translate(config::parse_yaml_file(text, "job.yaml"), "job.yaml", std::nullopt);
}

}  // namespace peftrun
