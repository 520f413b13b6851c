// The pass, on a model that no family has: its mixer hands a tensor from the first block to the later ones.

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <deque>

#include "adapter/setup/plan.hpp"
#include "config/sections/adapter.hpp"
#include "core/random.hpp"
#include "doctor/compare.hpp"
#include "engine/label_log_probs.hpp"
#include "engine/sharded_model.hpp"
#include "model/ffn/mlp.hpp"
#include "shared_world.hpp"

namespace peftrun {
namespace {

constexpr int64_t kHidden = 12;

class SharingMixer final : public Mixer {
 public:
  explicit SharingMixer(BlockParameters& parameters)
      : projection_(parameters.linears({"mixer.proj"}, kHidden, {kHidden}, Module::Part::kMixer)) {}

  Tensor forward(const Tensor& x, const BlockCall& call) const override {
    const Tensor projected = call.linear(projection_, x);
    if (call.shared.empty()) call.shared.push_back(projected);
    return projected * call.shared.front().tanh();
  }
  CacheShape cache_shape() const override { return {}; }
  Flops flops() const override { return {Flops::kPerFrozenWeight * kHidden * kHidden}; }
  void count_memory(const BlockParameters& /*parameters*/, MemoryLedger& /*ledger*/) const override {}

 private:
  BlockParameters::Handle projection_;
};

// The policy and the reference model have equal adapters, which reach lm_head too.
ModelSetup sharing_model() {
  static const Family family;
  PretrainedWeights weights{
      .spec = {
          .family = &family, .vocabulary = 70, .hidden = kHidden, .layers = 4, .norms = {.epsilon = 1e-5F}}};
  for (int64_t layer = 0; layer < weights.spec.layers; ++layer) {
    weights.spec.add_block(
        {}, [](BlockParameters& parameters) { return std::make_shared<SharingMixer>(parameters); },
        [](BlockParameters& parameters) {
          return std::make_shared<Mlp>(parameters, MlpConfig{kHidden, 20});
        });
  }
  for (const Module& module : all_modules(weights.spec)) {
    const Tensor values = keyed_values(module.weight_shape(), derive_key(0, module.path)) * 0.3;
    weights.tensors[module.weight()] =
        LazyTensor::from(module.kind == Module::Kind::kNorm ? values + 1 : values);
  }
  const FrozenModel frozen(weights);
  const AdapterConfig config{.rank = 2, .alpha = 2, .targets = {Targets::Kind::kNames, {"proj", "lm_head"}}};
  const AdapterSpec adapter = plan_new_adapter({config, {}, 1, false}, frozen);
  return {frozen, ModelUnits::divide(weights), {}, adapter, adapter};
}

struct PassResult {
  double log_probability = 0;  // The first lane's, summed over all ranks.
  Tensors gradients;           // Of that sum: this rank's shard, for each lane.
  int64_t gathered_bytes = 0;
};

// Lane i weighs its loss by i + 1. The last rank has no micro-batch.
PassResult train_lanes(ShardedModel& model, const std::vector<PeftModel*>& adapters) {
  const PassContext context = model.pass_context();
  const std::vector<int64_t> ids{3, 69, 14, world().rank(), 50};
  const std::vector labels(world().rank() + 1 < world().size() ? 1 : 0,
                           TokenList({69, 14, 2, 50, 7}, at::kCPU));
  std::deque<LabelLogProbs> heads;
  std::deque<GradientShards> gradients;
  std::vector<Lane> lanes;
  for (PeftModel* adapter : adapters) {
    LabelLogProbs& head = heads.emplace_back(labels, 0, 1, true, context.compute);
    lanes.push_back(
        {adapter,
         {},
         &head,
         Lane::Training{&head, &gradients.emplace_back(adapter->adapter.blocks(), model.everyone())}});
    if (labels.empty()) continue;
    lanes.back().batches.push_back(
        {TokenList(ids, at::kCPU), adapter->decoder.context({0, 5}, {0, 1, 2, 3, 4}), at::arange(5)});
    lanes.back().batches.back().context.token_keys = at::arange(5);
  }
  const int64_t gathered_before = model.window().gathered_bytes();
  Pass pass(context, lanes);
  pass.forward();
  const Tensor sum =
      upload(std::vector{labels.empty() ? 0 : heads.front().log_probs(0).sum().item<double>()}, at::kCPU);
  for (size_t lane = 0; lane < heads.size(); ++lane)
    heads[lane].add_derivatives(upload(std::vector(5, static_cast<float>(lane + 1)), at::kCPU));
  pass.backward();
  PassResult result{.gathered_bytes = model.window().gathered_bytes() - gathered_before};
  for (GradientShards& shards : gradients) result.gradients.push_back(shards.finish());
  model.everyone().all_reduce(sum).wait();
  result.log_probability = sum.item<double>();
  return result;
}

}  // namespace

TEST_CASE("two lanes train under the leases of one, and tensors that blocks share get their gradients") {
  const ModelSetup setup = sharing_model();
  const Placement placement{.shard_group = Group::of_all(world()),
                            .memory = {.recompute = GENERATE(false, true)},
                            .timeout_seconds = kTimeout};
  ShardedModel model(setup, placement, world());
  model.load();
  model.attach();
  train_lanes(model, {&model.policy()});  // So that the gather window starts the next two passes alike.
  const PassResult alone = train_lanes(model, {&model.policy()});
  const PassResult both = train_lanes(model, {&model.policy(), model.reference()});
  CHECK(both.gradients[0].equal(alone.gradients[0]));
  CHECK(both.gradients[1].equal(alone.gradients[0] * 2));
  CHECK((alone.gathered_bytes > 0 && both.gathered_bytes == alone.gathered_bytes));

  // Along the first block's own gradient, the derivative is that gradient's norm.
  Adapter& adapter = model.policy().adapter;
  const Tensor first_block = adapter.blocks().front().flat;
  const Tensor gradient = first_block.new_empty(first_block.sizes());
  model.everyone()
      .all_gather(gradient, alone.gradients[0].narrow(0, 0, gradient.numel() / world().size()))
      .wait();
  const auto norm = gradient.norm().item<double>();
  const auto after_moving = [&](double distance) {
    first_block.add_(gradient, distance / norm);
    adapter.parameters_changed();
    return train_lanes(model, {&model.policy()}).log_probability;
  };
  constexpr double kStep = 0.02;
  const double ahead = after_moving(kStep);
  CHECK_THAT((ahead - after_moving(-2 * kStep)) / (2 * kStep), Catch::Matchers::WithinRel(norm, 2e-3));
  model.unload();
}

}  // namespace peftrun
