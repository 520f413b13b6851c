#include "config/unknown_key.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "config/settings.hpp"
#include "core/strings.hpp"

namespace peftrun::config {
namespace {

// What other trainers call our settings, where the spelling gives no clue.
constexpr auto kOtherNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"base_model", "model.path"},
    {"model_name_or_path", "model.path"},
    {"load_in_4bit", "model.quantization"},
    {"torch_dtype", "model.dtype"},
    {"bf16", "model.dtype"},
    {"fp16", "model.dtype"},
    {"use_dora", "adapter.type"},
    {"init_lora_weights", "adapter.init"},
    {"neftune_noise_alpha", "train.neftune_alpha"},
    {"r", "adapter.rank"},
    {"lora_r", "adapter.rank"},
    {"target_modules", "adapter.targets"},
    {"lora_target_modules", "adapter.targets"},
    {"dataset", "data.train"},
    {"datasets", "data.train"},
    {"val_set_size", "data.eval"},
    {"sequence_len", "data.max_length"},
    {"cutoff_len", "data.max_length"},
    {"per_device_train_batch_size", "train.batch_size"},
    {"gradient_accumulation_steps", "train.batch_size"},
    {"num_train_epochs", "train.epochs"},
    {"lr", "train.learning_rate"},
    {"lr_scheduler_type", "train.schedule"},
    {"warmup_ratio", "train.warmup"},
    {"warmup_steps", "train.warmup"},
    {"eval_steps", "train.eval_every"},
    {"output_dir", "output.dir"},
});

std::string nearest_key(const std::string& key) {
  const size_t dot = key.rfind('.');
  const std::string name = key.substr(dot + 1);
  for (const auto& [other_name, ours] : kOtherNames) {
    if (name == other_name) return std::string(ours);
  }

  // The last name decides, so that a right name in the wrong section is found. A tie goes to the earlier
  // candidate: the one whose section is nearest to the key's.
  std::vector<std::string> sections;
  for (const Setting& setting : settings()) sections.push_back(setting.section());
  const std::string section = nearest_name(key.substr(0, dot), sections);
  std::vector<std::string> keys;
  if (dot == std::string::npos) keys = sections;
  for (const bool in_section : {true, false}) {
    for (const Setting& setting : settings()) {
      if ((setting.section() == section) == in_section) keys.emplace_back(setting.key);
    }
  }
  std::vector<std::string> names;
  names.reserve(keys.size());
  for (const std::string& candidate : keys) names.push_back(candidate.substr(candidate.rfind('.') + 1));
  return keys[std::ranges::find(names, nearest_name(name, names)) - names.begin()];
}

}  // namespace

void report_unknown_key(std::string_view place, const std::string& key, Errors& errors) {
  const std::string nearest = nearest_key(key);
  if (key.find("\u00a0") != std::string::npos) {
    errors.add(fmt::format(
        "{}: '{}' holds a no-break space, as text pasted from a web page can; use plain spaces", place, key));
    return errors.doubt_all();  // YAML has misread the nesting.
  }
  errors.add(fmt::format("{}: {}: unknown key; did you mean {}?", place, key, nearest));
  errors.doubt(nearest);
  for (const Setting& setting : settings()) {
    if (setting.name() == key.substr(key.rfind('.') + 1)) errors.doubt(std::string(setting.key));
  }
}

}  // namespace peftrun::config
