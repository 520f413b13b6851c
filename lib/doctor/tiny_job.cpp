#include "doctor/tiny_job.hpp"

#include "adapter/setup/plan.hpp"
#include "config/load.hpp"
#include "config/sections/distributed.hpp"
#include "config/sections/train.hpp"
#include "core/files/scratch_folder.hpp"
#include "core/random.hpp"
#include "doctor/compare.hpp"
#include "formats/safetensors.hpp"
#include "job/job.hpp"
#include "job/requests.hpp"
#include "train/trainer.hpp"

namespace peftrun {
namespace {

constexpr const char* kModel =
    R"({"model_type": "llama", "vocab_size": 200, "hidden_size": 64, "intermediate_size": 136,
  "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2})";

constexpr const char* kConfig = R"(
model: {path: built-in}
data: {train: built-in}
adapter: {type: dora, rank: 8, dropout: 0.1}
train: {batch_size: 8, max_steps: 6, learning_rate: 3e-3, warmup: 0, micro_batch_tokens: 64}
)";

void write_weights(const fs::path& folder, const ModelSpec& spec) {
  std::map<std::string, Tensor> tensors;
  for (const Module& module : all_modules(spec)) {
    const Tensor values = keyed_values(module.weight_shape(), derive_key(0, module.weight())).mul_(0.2);
    tensors[module.weight()] = values.add_(module.kind == Module::Kind::kNorm ? 1 : 0);
  }
  stage_safetensors(folder / "model.safetensors", tensors).commit();
}

// Sequences that count upward, which is quick to learn.
Dataset counting_examples(const ModelSpec& spec) {
  Dataset rows;
  for (int row = 0; row < 8; ++row) {
    std::vector<int32_t> ids(9 + 5 * row);
    for (int i = 0; i < std::ssize(ids); ++i)
      ids[i] = static_cast<int32_t>((row * 23 + i * 3) % spec.vocabulary);
    rows.add({ids, ids});
  }
  return rows;
}

// Each rank writes its own copy of the files, which stay open and so outlive their folder.
Job tiny_job(const Compute& compute, const std::vector<std::string>& overrides, const World& world) {
  const ScratchFolder folder;
  folder.write("config.json", kModel);
  const ModelSpec spec = read_model_spec(folder.path());
  write_weights(folder.path(), spec);
  const Config config = load_config(folder.write("tiny.yaml", kConfig), overrides);
  const FrozenModel frozen(PretrainedWeights::open(folder.path(), spec));
  const MemorySettings memory = memory_settings(config);
  return {.config = config,
          .placement = {compute, Group::of_all(world), memory.plan(compute.device.is_cuda()),
                        config.distributed->timeout_seconds},
          .model = {.frozen = frozen,
                    .units = ModelUnits::divide(frozen.sources()),
                    .storage = memory.storage(compute.dtype),
                    .adapter = plan_new_adapter(adapter_request(config), frozen),
                    .seed = config.train->seed},
          .data = {.train = counting_examples(spec)}};
}

}  // namespace

std::vector<double> train_tiny_model(const Compute& compute, const std::vector<std::string>& overrides,
                                     World& world, const ShardedModel::Connect& connect_group) {
  const Job job = world.phase("check", [&] { return tiny_job(compute, overrides, world); });
  ShardedModel model(job.model, job.placement, world);
  model.load(connect_group);
  model.attach();
  std::vector<double> losses;
  world.lockstep("train", [&] {
    Trainer trainer(job.config, job.data.train, model);
    while (trainer.steps_done() < trainer.plan().steps()) losses.push_back(trainer.take_step().scores.loss);
  });
  model.unload();
  return losses;
}

}  // namespace peftrun
