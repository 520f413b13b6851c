#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "core/json.hpp"

namespace peftrun {

// Reads a YAML config, then applies `overrides` in order. Each is KEY=VALUE, where VALUE is YAML.
// Throws InputError.
Config load_config(const std::filesystem::path& file, std::span<const std::string> overrides);

// Every setting, as text that loads back to the same config.
std::string to_yaml(const Config& config);

// Every setting, by section.
OrderedJson to_json(const Config& config);

// A line such as "train.seed: 42 there, 7 here" for each setting that can change the result and differs from
// `saved`, an earlier to_json(). A key that `saved` lacks counts as its default.
std::vector<std::string> result_differences(const Json& saved, const Config& now);

}  // namespace peftrun
