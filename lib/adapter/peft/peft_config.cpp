#include "adapter/peft/peft_config.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "adapter/peft/tensor_keys.hpp"
#include "adapter/setup/path_regex.hpp"
#include "core/console/log.hpp"
#include "model/weights/expert_paths.hpp"

namespace peftrun {
namespace {

// Trainers and people add keys that tell how an adapter was made, or for which model. Any other that is
// unknown may be a new variant of LoRA, from a later PEFT or a fork of it.
bool is_note(const std::string& key) {
  static const PathRegex notes(
      "(_|unsloth|bnb_|load_in_|lorap_|loraplus_|lora_plus_|base_model_|original_|swift_).*|"
      "(.*_)?(version|dtype|comments?|notes?|description|metadata|author|license|tags|date|timestamp|"
      "created|trained|training|dataset|checkpointing|seed|commit|sha|sha256|hash|url|epochs?|steps?|lr|"
      "learning_rate|batch_size|seq_length|quantization)(_.*)?|"
      "name|adapter_name|model_name|model_name_or_path|model_type|architectures|library_name|random_state|"
      "use_cache|vocab_size|model_key_mapping|ephemeral_gpu_offload",
      kAdapterConfigFile);
  return notes.matches(key);
}

void refuse_unread_settings(const JsonFields& config) {
  const std::set<std::string> read{"peft_type",
                                   "r",
                                   "lora_alpha",
                                   "lora_dropout",
                                   "use_rslora",
                                   "use_dora",
                                   "rank_pattern",
                                   "alpha_pattern",
                                   "target_modules",
                                   "target_parameters",
                                   "exclude_modules",
                                   "layers_to_transform",
                                   "modules_to_save",
                                   "trainable_token_indices",
                                   "bias",
                                   "lora_bias",
                                   "ensure_weight_tying",
                                   "init_lora_weights",
                                   "base_model_name_or_path",
                                   "revision"};
  // These say nothing of what the stored tensors do. The last five act only through init_lora_weights.
  const std::set<std::string> inert{"auto_mapping",   "task_type",     "inference_mode", "fan_in_fan_out",
                                    "layers_pattern", "merge_weights", "megatron_core",  "qalora_group_size",
                                    "runtime_config", "eva_config",    "loftq_config",   "corda_config",
                                    "astra_config",   "lora_ga_config"};
  for (const std::string& key : config.keys()) {
    if (!config.is_active(key) || read.contains(key) || inert.contains(key) || is_note(key)) continue;
    // PEFT turns a variant on with a flag, a list or an object.
    if (config.is_text(key) && key.find("lora") == std::string::npos) {
      log::warn("{}",
                config.error(key, "is not known, and is taken for a remark, as PEFT ignores it too").what());
      continue;
    }
    throw config.error(key,
                       fmt::format("is {}, which is not supported; have the tool that wrote it merge this "
                                   "adapter, or remove the key if it does not change the result",
                                   config.show(key)));
  }
  const std::string init =
      config.is_text("init_lora_weights") ? *config.text("init_lora_weights") : "gaussian";
  if (init != "gaussian" && init != "eva" && init != "orthogonal") {
    throw config.error("init_lora_weights",
                       fmt::format("is '{}', so the adapter belongs to an altered base; have PEFT convert it "
                                   "to a plain LoRA when saving",
                                   init));
  }
}

AdapterType read_type(const JsonFields& config) {
  if (!config.has("peft_type")) {
    throw config.error("peft_type",
                       config.has("lora_parameters") || config.has("fine_tune_type")
                           ? "is missing, since this is MLX's format and peftrun reads PEFT's; merge "
                             "the adapter with `mlx_lm.fuse`, and give the result as the model"
                           : "is missing, so PEFT did not write it; if the adapter is a LoRA with "
                             "PEFT's tensors, set it to LORA");
  }
  const std::string type = *config.text("peft_type");
  if (type == "SSF") return AdapterType::kSsf;
  if (type != "LORA")
    throw config.error("peft_type",
                       fmt::format("is '{}', which is not supported; use a LORA or SSF adapter", type));
  return config.flag("use_dora").value_or(false) ? AdapterType::kDora : AdapterType::kLora;
}

std::vector<int64_t> read_indices(const JsonFields& fields, const std::string& key) {
  const Json& value = fields.json().at(key);
  const Json list = value.is_array() ? value : Json::array({value});
  if (!std::ranges::all_of(
          list, [](const Json& index) { return index.is_number_unsigned() && index < (1U << 31U); })) {
    throw fields.error(key, fmt::format("is {}; make it a list of whole numbers", fields.show(key)));
  }
  return list.get<std::vector<int64_t>>();
}

// Llama 4 has the first of these for the second, as other multimodal models had before transformers 5.
constexpr std::string_view kSavedDecoder = "language_model.model.";
constexpr std::string_view kHeldDecoder = "model.language_model.";

std::vector<std::string> read_names(const JsonFields& config, const std::string& key,
                                    const std::vector<std::string>& fallback = {}) {
  std::vector<std::string> names = config.texts(key).value_or(fallback);
  for (std::string& name : names) {
    if (name.starts_with(kSavedDecoder)) name.replace(0, kSavedDecoder.size(), kHeldDecoder);
    if (name == "language_model.lm_head") name = kHeadPath;
  }
  return names;
}

PathTest in_either_spelling(PathTest test) {
  return [test = std::move(test)](const std::string& path) {
    return test(path) || (path.starts_with(kHeldDecoder) &&
                          test(std::string(kSavedDecoder) + path.substr(kHeldDecoder.size())));
  };
}

Targets read_targets(const JsonFields& config, const std::string& key,
                     const std::vector<std::string>& fallback) {
  if (!config.is_text(key))
    return {.kind = Targets::Kind::kNames, .names = read_names(config, key, fallback)};
  const std::string text = *config.text(key);
  return text == "all-linear" ? Targets{.kind = Targets::Kind::kAllLinear}
                              : Targets{.kind = Targets::Kind::kRegex, .regex = text};
}

// The object's keys in the file's order, which JsonFields does not keep.
PeftConfig::Pattern read_pattern(const fs::path& file, const JsonFields& config, const std::string& key) {
  PeftConfig::Pattern pattern;
  if (!config.is_active(key)) return pattern;
  const JsonFields values = *config.object(key);
  const OrderedJson ordered = OrderedJson::parse(read_text_file(file)).at(key);
  const auto reserve = std::make_shared<PathRegex::Reserve>();
  for (const auto& [regex, value] : ordered.items()) {
    const PathRegex tail(fmt::format("(.*\\.)?({})", regex), fmt::format("{}: {}", file.string(), key),
                         reserve);
    pattern.emplace_back(in_either_spelling([tail](const std::string& path) { return tail.matches(path); }),
                         values.required(&JsonFields::number, regex));
  }
  return pattern;
}

// PEFT has recorded its version since 0.18.
bool is_before_0_19(const JsonFields& config) {
  int major = 0;
  int minor = 0;
  char dot = 0;
  std::istringstream(config.text("peft_version").value_or("")) >> major >> dot >> minor;
  return major == 0 && minor < 19;
}

double look_up(const PeftConfig::Pattern& pattern, const std::string& path, double fallback) {
  const auto found = std::ranges::find_if(pattern, [&](const auto& entry) { return entry.first(path); });
  return found == pattern.end() ? fallback : found->second;
}

}  // namespace

PeftConfig PeftConfig::read(const fs::path& file) {
  const JsonFields fields = JsonFields::read(file);
  const AdapterType type = read_type(fields);
  refuse_unread_settings(fields);
  const auto parameters = read_names(fields, "target_parameters");
  const std::vector<std::string> family_defaults{"q_proj", "v_proj", "c_attn", "query_key_value"};
  const Targets targets = read_targets(fields, "target_modules",
                                       parameters.empty() ? family_defaults : std::vector<std::string>());
  PeftConfig config{.type = type,
                    .rank = fields.count("r").value_or(8),
                    .alpha = fields.number("lora_alpha").value_or(8),
                    .rslora = fields.flag("use_rslora").value_or(false),
                    .dropout = fields.number("lora_dropout").value_or(0),
                    .rank_pattern = read_pattern(file, fields, "rank_pattern"),
                    .alpha_pattern = read_pattern(file, fields, "alpha_pattern"),
                    .target_names = fields.has("target_modules") ? targets.names : std::vector<std::string>(),
                    .target_parameters = parameters,
                    .swaps_expert_sides = is_before_0_19(fields),
                    .modules_to_save = read_names(fields, "modules_to_save"),
                    .trains_biases = fields.text("bias").value_or("none") != "none",
                    .lora_bias = fields.flag("lora_bias").value_or(false),
                    .ties_weights = fields.flag("ensure_weight_tying").value_or(false),
                    .base = fields.text("base_model_name_or_path").value_or(""),
                    .revision = fields.text("revision").value_or("")};

  const PathTest is_named = in_either_spelling(path_test(targets, file.string() + ": target_modules"));
  const PathTest is_excluded =
      path_test(read_targets(fields, "exclude_modules", {}), file.string() + ": exclude_modules");
  const std::vector<int64_t> layers = fields.has("layers_to_transform")
                                          ? read_indices(fields, "layers_to_transform")
                                          : std::vector<int64_t>();
  config.is_target = [=, all_linear = targets.kind == Targets::Kind::kAllLinear](const std::string& path) {
    const bool is_in_layers = layers.empty() || std::ranges::count(layers, layer_of(path).value_or(-1)) > 0 ||
                              std::ranges::count(targets.names, path) > 0;
    const bool is_listed = is_named(path) && !is_excluded(path) && !(all_linear && path.ends_with("norm"));
    return (is_listed && is_in_layers) || names_parameter_of(parameters, path);
  };

  const std::string key = "trainable_token_indices";
  if (fields.has(key) && fields.json().at(key).is_object()) {
    const JsonFields by_module = *fields.object(key);
    for (const std::string& name : by_module.keys())
      config.token_indices[name] = read_indices(by_module, name);
  } else if (fields.is_active(key)) {
    config.token_indices[""] = read_indices(fields, key);
  }
  return config;
}

std::string PeftConfig::named_as(const std::string& path) const {
  return names_parameter_of(target_parameters, path) ? *fused_parameter(path) : path;
}

int64_t PeftConfig::rank_of(const std::string& path) const {
  return static_cast<int64_t>(
      std::clamp(look_up(rank_pattern, named_as(path), static_cast<double>(rank)), 0.0, 1e9));
}

double PeftConfig::alpha_of(const std::string& path) const {
  return look_up(alpha_pattern, named_as(path), alpha);
}

// Older releases of PEFT match any ending, so that "norm" also takes input_layernorm.
bool PeftConfig::is_saved(const std::string& path) const {
  return std::ranges::any_of(modules_to_save, [&](const std::string& name) {
    return covers_path(path, name) || path.ends_with(name) ||
           (ties_weights && is_embedding_or_head_path(name) && is_embedding_or_head_path(path));
  });
}

// A tied head follows the embedding's.
const std::vector<int64_t>* PeftConfig::token_indices_of(const std::string& path) const {
  for (const auto& [name, indices] : token_indices) {
    if (ends_path(path, name)) return &indices;
  }
  return token_indices.size() == 1 ? &token_indices.begin()->second : nullptr;
}

}  // namespace peftrun
