#include "train/memory_model.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/units.hpp"
#include "data/packing.hpp"
#include "device/gpu.hpp"
#include "shard/unit_layout.hpp"

namespace peftrun {
namespace {

constexpr double kFloat = 4;

// The program, its libraries and their buffers. These were measured.
constexpr double kCpuRuntime = 165 * kMiB;
constexpr double kCudaLibraries = 225 * kMiB;  // Which a CUDA build loads on CPU ranks too.
constexpr double kMpiRuntime = 5 * kMiB;
constexpr double kLoadingSlabs = 16 * kMiB;
// These are allowances: CUDA's context and cuBLAS, NCCL's buffers, and the holes in LibTorch's cache.
constexpr double kCardRuntime = 1024 * kMiB;
constexpr double kNcclRuntime = 512 * kMiB;
constexpr double kCardsHostRuntime = 1536 * kMiB;
constexpr double kCardHoles = 0.1;

constexpr int64_t kAnyNumber = std::numeric_limits<int64_t>::max();

double real(int64_t count) { return static_cast<double>(count); }

}  // namespace

int64_t whole_bytes(double bytes) { return std::llround(std::min(bytes, 0x1p62)); }

MemoryModel::MemoryModel(const JobShape& job, const Config& config, const Machine& machine)
    : machine_(machine),
      data_(job.data),
      costs_(TokenCosts::of(job, config, machine)),
      trains_(job.trains),
      networks_(config.train.objective == Objective::kDpo ? 2 : 1),
      layers_(real(job.model.spec.layers)),
      trained_parameters_(real(count_parameters(job.adapter))),
      frozen_parameters_(real(job.frozen_parameters)) {
  const BaseModel& model = job.model;
  std::vector<double> shards;
  shards.reserve(model.units.size());
  for (const Unit& unit : model.units) {
    const UnitLayout layout = UnitLayout::of(unit, Storage::from(config.model, machine.dtype));
    shards.push_back(real(layout.shard_bytes(machine.shard_ranks)));
  }
  shards_ = std::reduce(shards.begin(), shards.end());
  largest_unit_ = std::ranges::max(shards) * machine.shard_ranks;
  route_ = 2 * std::reduce(shards.begin(), shards.begin() + model.spec.layers);
  for (const VocabularySlice& slice : model.embedding) route_ += shards[slice.unit];
  const auto head = job.adapter.changes.find(kHeadPath);
  const bool trains_head = head != job.adapter.changes.end() && !head->second.has_only(Role::kRows);
  for (const VocabularySlice& slice : model.head) route_ += shards[slice.unit] * (trains_head ? 2 : 1);

  // Two blocks' gradients are whole at a time, and the tables'.
  std::vector<int64_t> by_layer(model.spec.layers + 1);
  for (const Module& module : all_modules(model.spec)) {
    const int64_t count = count_parameters(job.adapter, module.path);
    by_layer[module.layer] += count;
    largest_module_ = std::max(largest_module_, real(count));
  }
  gradient_buffers_ = real(by_layer.back() + 2 * *std::max_element(by_layer.begin(), by_layer.end() - 1));
}

MemoryModel::Load MemoryModel::load(int64_t micro_batch_tokens) const {
  const auto [found, is_new] = loads_.try_emplace(micro_batch_tokens);
  Load& load = found->second;
  if (!is_new) return load;
  load = {.tokens = data_.longest, .fullest = data_.longest};
  for (const std::vector<int64_t>& lengths : data_.steps) {
    for (const std::vector<int64_t>& sizes : micro_batch_sizes(lengths, machine_.ranks, micro_batch_tokens)) {
      load.micro_batches = std::max(load.micro_batches, std::ssize(sizes));
      load.tokens = std::max(load.tokens, std::reduce(sizes.begin(), sizes.end()));
      for (const int64_t size : sizes) load.fullest = std::max(load.fullest, size);
    }
  }
  return load;
}

MemoryModel::Held MemoryModel::training(const MemoryPlan& plan, int64_t most_tokens) const {
  if (!trains_) return {};
  const double batch = real(load(plan.micro_batch_tokens).fullest);
  const double sweep = std::min(real(most_tokens), batch * real(plan.micro_batches_per_training_sweep));
  Held held{.kept = sweep * (plan.recompute ? layers_ * costs_.hidden : costs_.graphs)};
  if (plan.offload_inputs && machine_.has_cards) {
    // LibTorch's pinned pool rounds a block up to a power of two.
    held.offloaded = layers_ * sweep / batch * std::exp2(std::ceil(std::log2(batch * costs_.hidden)));
    held.kept = sweep * 2 * costs_.hidden;
  }
  const double in_a_block = networks_ * sweep * costs_.hidden + costs_.block_scratch +
                            batch * (costs_.backward + (plan.recompute ? costs_.graph : 0));
  const double at_the_head =
      costs_.head_scratch + data_.target_share * (batch * costs_.logits + sweep * costs_.trained_target +
                                                  (networks_ - 1) * sweep * costs_.scored_target);
  held.working = std::max(in_a_block, at_the_head);
  return held;
}

MemoryModel::Held MemoryModel::scoring(const MemoryPlan& plan, int64_t most_tokens) const {
  if (data_.eval_tokens == 0) return {};
  const double batch = real(std::max(data_.eval_longest, std::min(most_tokens, plan.micro_batch_tokens)));
  const double sweep =
      std::clamp(real(most_tokens), batch, batch * real(plan.micro_batches_per_scoring_sweep));
  return {.kept = networks_ * sweep * costs_.hidden,
          .working = std::max(batch * costs_.forward + costs_.block_scratch,
                              batch * data_.eval_target_share * costs_.logits + costs_.head_scratch)};
}

Footprint MemoryModel::sum_up(const MemoryPlan& plan, const Held& step, const Held& evaluation) const {
  const bool on_card = machine_.has_cards;
  const double ranks = machine_.ranks;
  const bool offloads_base = plan.offload_weights && on_card;
  const double narrow_copy = machine_.dtype == at::kFloat ? 0 : 2;  // Of A and B, in the compute type.
  const Held& peak = step.kept + step.working >= evaluation.kept + evaluation.working ? step : evaluation;
  Footprint sum{
      .base = offloads_base ? 0 : shards_,
      .gather_buffers = machine_.shard_ranks > 1 || plan.offload_weights ? 2 * largest_unit_ : 0,
      .adapter = (kFloat + narrow_copy) * trained_parameters_ + kFloat * frozen_parameters_,
      // A share of the gradient and of two moments; the whole gradients that are open, and their reductions.
      .optimizer =
          trains_ ? kFloat * (3 * trained_parameters_ / ranks + gradient_buffers_ * (1 + 1 / ranks)) : 0,
      .activations = peak.kept};

  // Loading, attaching, the update and a checkpoint each use the room of a step's activations.
  const double loading = largest_unit_ + kLoadingSlabs - sum.gather_buffers - sum.adapter - sum.optimizer;
  const double attaching = costs_.attach_scratch - sum.optimizer;
  const double updating = trains_ && ranks > 1 ? kFloat * trained_parameters_ / ranks : 0;
  const double gathering_state = trains_ ? kFloat * gradient_buffers_ : 0;
  const double on_any_rank =
      std::max({peak.kept + peak.working, loading, attaching, updating, gathering_state});
  // The first rank collects both moments, and from a card the parameters too, once for each file. It
  // checks each tensor for NaN with a copy and two masks.
  const double saving =
      trains_ ? kFloat * trained_parameters_ * (on_card ? 4 : 2) + (kFloat + 2) * largest_module_ : 0;
  const double transient = on_card ? on_any_rank : std::max(on_any_rank, saving);
  sum.working = transient - peak.kept;

  if (on_card) {
    sum.runtime = kCardRuntime + (ranks > 1 ? kNcclRuntime : 0) + kCardHoles * transient;
    const double pinned = step.offloaded + (offloads_base ? shards_ : 0);
    sum.host = machine_.ranks_a_host * (kCardsHostRuntime + pinned) + saving;
  } else {
    sum.runtime = kCpuRuntime + (built_with_cuda() ? kCudaLibraries : 0) + (ranks > 1 ? kMpiRuntime : 0);
    sum.host = sum.total() + (machine_.ranks_a_host - 1) * (sum.total() - transient + on_any_rank);
  }
  return sum;
}

Footprint MemoryModel::footprint(const MemoryPlan& plan) const {
  return sum_up(plan, training(plan, load(plan.micro_batch_tokens).tokens),
                scoring(plan, ceil_div(data_.eval_tokens, machine_.ranks)));
}

Footprint MemoryModel::footprint_when_full(const MemoryPlan& plan) const {
  return sum_up(plan, training(plan, kAnyNumber), scoring(plan, data_.eval_tokens));
}

Traffic MemoryModel::traffic(const MemoryPlan& plan) const {
  const Load step = load(plan.micro_batch_tokens);
  const int64_t sweeps = ceil_div(step.micro_batches, plan.micro_batches_per_training_sweep);
  const double from_others = 1 - 1 / static_cast<double>(machine_.ranks);
  const double offloaded = (plan.offload_weights ? real(sweeps) * route_ : 0) +
                           (plan.offload_inputs ? 2 * real(step.tokens) * layers_ * costs_.hidden : 0);
  return {.sweeps = sweeps,
          .gathered = real(sweeps) * route_ * (machine_.shard_ranks - 1),
          .adapter = real(sweeps + 1) * kFloat * trained_parameters_ * from_others,
          .offload = machine_.has_cards ? offloaded : 0};
}

}  // namespace peftrun
