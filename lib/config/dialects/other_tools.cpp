#include "config/dialects/other_tools.hpp"

#include "config/dialects/keys.hpp"
#include "core/error.hpp"

namespace peftrun::config {
namespace {

struct Tool {
  const char* file;        // What such a file is.
  std::string_view model;  // Its key for the model, if the marks alone are not enough.
  std::string_view marks;  // Any of these keys gives it away.
  std::string_view advice;
};

// The first that fits is taken.
constexpr auto kTools = std::to_array<Tool>({
    {"a LlamaFactory config for merging or chat", "model_name_or_path", "export_dir infer_backend",
     "give the adapter's folder to `peftrun merge` or `peftrun generate`"},
    {"a config for LlamaFactory's v1 trainer", "model", "peft_config model_class",
     "give one in its usual form, which has model_name_or_path and dataset"},
    {"a torchtune config", "model", "checkpointer",
     "write one of ours, with checkpointer.checkpoint_dir as model.path, dataset as data.train, "
     "model.lora_rank as adapter.rank, and optimizer.lr as train.learning_rate"},
    {"an MLX config", "model", "fine_tune_type lora_parameters iters adapter_path steps_per_*",
     "write one of ours, with the model that was converted to MLX as model.path, data as data.train, iters "
     "as train.max_steps, and rank times scale of lora_parameters as adapter.alpha"},
    {"an ms-swift config", "model", "train_type tuner_type rlhf_type split_dataset_ratio",
     "write one of ours, with model as model.path, dataset as data.train, lora_rank as adapter.rank, and "
     "target_modules as adapter.targets"},
    {"a LitGPT config", "checkpoint_dir", "out_dir",
     "write one of ours, with checkpoint_dir as model.path, data as data.train, and lora_r as adapter.rank"},
    {"an AutoTrain config", "base_model", "project_name params",
     "write one of ours, with base_model as model.path, data.path as data.train, and data.column_mapping as "
     "data.columns"},
    {"accelerate's launch config", "", "compute_environment distributed_type",
     "give the training config instead, and start several ranks with `peftrun train CONFIG --ranks N`"},
    {"a DeepSpeed config", "", "zero_optimization train_micro_batch_size_per_gpu",
     "give the training config instead; peftrun shards the model itself, and distributed.offload offloads "
     "it"},
    {"an adapter's config", "", "peft_type",
     "give a training config, with the adapter's folder as adapter.init_from to train it further"},
    {"a model's config", "", "architectures",
     "give a training config, with the model's folder as model.path"},
});

// One stray key does not make another tool's file of ours, TRL's or axolotl's.
bool is_plainly_readable(const Node& root) {
  const Node* model = root.find("model");
  return (model != nullptr && model->find("path") != nullptr) || root.find("use_peft") != nullptr ||
         (root.find("base_model") != nullptr && root.find("datasets") != nullptr);
}

}  // namespace

void refuse_other_tools(const Node& root, const std::filesystem::path& file) {
  if (is_plainly_readable(root)) return;
  for (const Tool& tool : kTools) {
    if (!tool.model.empty() && root.find(tool.model) == nullptr) continue;
    const auto mark =
        std::ranges::find_if(root.children, [&](const Node& key) { return is_listed(key.name, tool.marks); });
    if (mark == root.children.end()) continue;
    throw InputError(
        "{}: this is {} (it has {}), and peftrun reads only its own training configs, axolotl's, TRL's and "
        "LlamaFactory's; {}",
        file.string(), tool.file, mark->name, tool.advice);
  }
}

}  // namespace peftrun::config
