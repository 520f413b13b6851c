#include "job/requests.hpp"

#include "config/config.hpp"
#include "config/sections/adapter.hpp"
#include "config/sections/distributed.hpp"
#include "config/sections/model.hpp"
#include "config/sections/output.hpp"
#include "config/sections/train.hpp"
#include "config/sweep.hpp"
#include "core/error.hpp"

namespace peftrun {

AdapterRequest adapter_request(const Config& config) {
  return {*config.adapter, config.origins, config.train->seed, config.train->loraplus_ratio != 1};
}

MemorySettings memory_settings(const Config& config) {
  const MemorySettings settings{
      .quantization = config.model->quantization,
      .double_quant = config.model->double_quant,
      .gradient_checkpointing = config.train->gradient_checkpointing,
      .micro_batch_tokens = config.train->micro_batch_tokens,
      .offload = config.distributed->offload,
      .expert_units = config.distributed->expert_units,
      .kernels = config.distributed->kernels,
      .shards_over_all = config.distributed->shard_over.kind == ShardOver::Kind::kAll,
      .router_weight = config.train->router_aux_loss,
      .has_neftune =
          config.train->neftune_alpha > 0 ||
          std::ranges::count(config.sweep->axes, "train.neftune_alpha", &SweepConfig::Axis::key) > 0,
      .merges = config.output->merged};
  if (const MemoryPlan plan = settings.plan(/*on_gpu=*/false); plan.offload_inputs && !plan.recompute) {
    throw InputError(
        "{}: activations are offloaded as the block inputs that recomputation starts from; leave "
        "train.gradient_checkpointing on, or offload only weights",
        describe_key(config.origins, "distributed.offload"));
  }
  return settings;
}

int shard_group_size(const Config& config, int ranks, int ranks_per_host) {
  const ShardOver& over = config.distributed->shard_over;
  if (over.kind != ShardOver::Kind::kRanks)
    return over.kind == ShardOver::Kind::kAll ? ranks : ranks_per_host;
  if (ranks % over.ranks == 0) return over.ranks;
  throw InputError("{}: {} does not divide the job's {} rank{}; use a number that does, node or all",
                   describe_key(config.origins, "distributed.shard_over"), over.ranks, ranks,
                   ranks == 1 ? "" : "s");
}

}  // namespace peftrun
