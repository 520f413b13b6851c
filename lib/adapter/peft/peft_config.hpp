#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "adapter/setup/targets.hpp"
#include "core/files/files.hpp"

namespace peftrun {

constexpr const char* kAdapterConfigFile = "adapter_config.json";

// What adapter_config.json says, with PEFT's defaults.
struct PeftConfig {
  // The first whose regex matches the end of a module's path wins.
  using Pattern = std::vector<std::pair<PathTest, double>>;

  AdapterType type = AdapterType::kLora;
  int64_t rank = 8;
  double alpha = 8;
  bool rslora = false;
  double dropout = 0;
  Pattern rank_pattern;
  Pattern alpha_pattern;
  PathTest is_target = [](const std::string&) { return false; };
  std::vector<std::string> target_names;       // Where the targets are a list.
  std::vector<std::string> target_parameters;  // Fused experts and routers, which is_target covers too.
  bool swaps_expert_sides =
      false;  // Whether its PEFT was older than 0.19, and so transposed fused experts' updates.
  std::vector<std::string> modules_to_save;
  std::map<std::string, std::vector<int64_t>> token_indices;  // By a module's name; "" for a plain list.
  bool trains_biases = false;
  bool lora_bias = false;
  bool ties_weights = false;
  std::string base;
  std::string revision;

  // Throws InputError if it is malformed, or asks for something that changes the maths and is not
  // implemented.
  static PeftConfig read(const fs::path& file);

  // The path, or the fused tensor that holds it if that is what the config names.
  std::string named_as(const std::string& path) const;
  int64_t rank_of(const std::string& path) const;
  double alpha_of(const std::string& path) const;
  bool is_saved(const std::string& path) const;
  const std::vector<int64_t>* token_indices_of(const std::string& path) const;
};

}  // namespace peftrun
