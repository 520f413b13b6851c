#pragma once

#include "config/settings.hpp"
#include "config/types/types.hpp"

// Each section's rows of the settings table.
namespace peftrun::config {

std::vector<Setting> model_settings();
std::vector<Setting> tokenizer_settings();
std::vector<Setting> adapter_settings();
std::vector<Setting> data_settings();
std::vector<Setting> train_settings();
std::vector<Setting> eval_settings();
std::vector<Setting> distributed_settings();
std::vector<Setting> output_settings();

template <typename S, typename T>
Binding field(Section<S> Config::* section, T S::* member, const Type<T>& type) {
  return {
      type.allowed, type.schema,
      [=, read = type.read](const Value& value, Config& config) { *(config.*section).*member = read(value); },
      [=, write = type.write](const Config& config) { return write(*(config.*section).*member); }};
}

// In the section that an objective declares.
template <typename S, typename T>
Binding field(T S::* member, const Type<T>& type) {
  return {
      type.allowed, type.schema,
      [=, read = type.read](const Value& value, Config& config) {
        config.objectives.get<S>().*member = read(value);
      },
      [=, write = type.write](const Config& config) { return write(config.objectives.get<S>().*member); }};
}

}  // namespace peftrun::config
