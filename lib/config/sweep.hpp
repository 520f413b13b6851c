#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"
#include "config/errors.hpp"
#include "config/yaml/yaml_tree.hpp"
#include "core/json.hpp"

// A grid search: each combination of the listed values is a trial.
namespace peftrun {

struct SweepConfig {
  struct Axis {
    std::string key;
    std::string place;
    std::vector<config::Node> values;
  };

  std::vector<Axis> axes;  // From one trial to the next, the last changes fastest.
  // In a trial's config: its length is swept, so another length is another trial, and not this one extended.
  bool fixes_length = false;

  // 0 without axes.
  int64_t trials() const;
};

// "trial-1" for index 0.
std::string trial_name(int64_t index);

// The ordinary run that the trial is, in its folder under output.dir.
Config trial_config(Config sweep, int64_t index);

// The trial's value of each key that is swept.
OrderedJson trial_settings(const Config& sweep, int64_t index);

namespace config {

constexpr std::string_view kSweepSection = "sweep";

// The entries of a `sweep` section under their dotted keys, whether it nests them or not. Throws InputError.
std::vector<Node> sweep_entries(const Node& section);

// Adds an entry as an axis, in place of any with its key; an empty entry only removes that. Throws
// InputError.
void set_sweep_axis(const Node& entry, SweepConfig& sweep, Errors& errors);

// Each key's list.
OrderedJson sweep_json(const Config& config);

}  // namespace config
}  // namespace peftrun
