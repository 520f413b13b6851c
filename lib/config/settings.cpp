#include "config/settings.hpp"

#include "config/objectives.hpp"
#include "config/sections/sections.hpp"

namespace peftrun::config {

std::span<const Setting> settings() {
  static const std::vector<Setting> table = [] {
    std::vector<Setting> all;
    const auto add = [&](std::vector<Setting> (*section)()) {
      if (section != nullptr) std::ranges::move(section(), std::back_inserter(all));
    };
    for (const auto section :
         {model_settings, tokenizer_settings, adapter_settings, data_settings, train_settings})
      add(section);
    for (const ObjectiveInfo& objective : all_objectives()) add(objective.settings);
    add(eval_settings);
    add(distributed_settings);
    add(output_settings);
    return all;
  }();
  return table;
}

const Setting* find_setting(std::string_view key) {
  const auto found = std::ranges::find(settings(), key, &Setting::key);
  return found == settings().end() ? nullptr : &*found;
}

}  // namespace peftrun::config
