#include "planner/memory_model.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/units.hpp"
#include "device/gpu.hpp"
#include "device/host_arena.hpp"
#include "engine/decoding/cache_layout.hpp"
#include "engine/decoding/sampler.hpp"
#include "engine/sharded_engine.hpp"
#include "generate/request.hpp"
#include "kernels/cpu/matmul.hpp"
#include "ops/sampling.hpp"

namespace peftrun {
namespace {

// The program, its libraries and their buffers. These were measured, and rounded up.
constexpr double kCpuRuntime = 165 * kMiB;
constexpr double kParquetReader = 24 * kMiB;
constexpr double kCudaLibraries = 225 * kMiB;  // Which a CUDA build loads on CPU ranks too.
constexpr double kMpiRuntime = 5 * kMiB;
constexpr double kTokenizerGrowth = 20;  // Times its files' size, while they are parsed and edited.
// These are allowances: oneDNN's generated code, CUDA's context and cuBLAS, NCCL's buffers, and a module's
// names and handles in all the maps that list it.
constexpr double kOneDnnRuntime = 32 * kMiB;
constexpr double kGpuRuntime = 1024 * kMiB;
constexpr double kNcclRuntime = 512 * kMiB;
constexpr double kGpuHostRuntime = 1536 * kMiB;
constexpr double kModuleBytes = 12288;
constexpr double kMallocKeepsBytes = 16 * kMiB;  // See keep_freed_memory().

// What LibTorch's expandable segments hold beyond the tensors, as recorded on the emulator and rounded up:
// cuBLAS's workspace and part-filled pages, and holes as shares of the tensors that are kept and that come
// and go.
constexpr double kGpuPages = 128 * kMiB;
constexpr double kHolesAmongKept = 0.08;
constexpr double kHolesAmongWorking = 0.4;
constexpr double kHolesOfPlainSegments = 4;  // Times those.

constexpr int kMostMergeThreads = 8;

BatchSize size_of(const ExampleShape& example, bool shares_prompts) {
  const int64_t places = example.lengths.tokens();
  return {real(places - (shares_prompts ? example.shared : 0)), real(places), real(example.labels),
          example.lengths.second > 0 ? 2.0 : 1.0};
}

// With nothing known of it but its places: none is shared, and each is a label.
BatchSize worst_size(double places) { return {places, places, places, places / 2}; }

// If so, a sequence may be prefilled again once it has grown.
bool changes_rope_within(const ModelSpec& spec) {
  return std::ranges::any_of(spec.ropes, [](const Rope& rope) { return !rope.long_frequencies.empty(); });
}

bool shares_prompts(const JobShape& job, double router_weight) {
  return (job.needs.examples == ExampleKind::kPair || job.needs.answers > 1) &&
         can_share_prompts(job.model.spec, router_weight);
}

}  // namespace

int64_t whole_bytes(double bytes) { return std::llround(std::min(bytes, 0x1p62)); }

void WaitingTrials::add(const WaitingTrials& other, double times) {
  using W = WaitingTrials;
  for (const auto part :
       {&W::adapter, &W::optimizer, &W::in_step, &W::in_evaluation, &W::offloaded, &W::descriptions})
    this->*part += times * other.*part;
}

MemoryModel::MemoryModel(const JobShape& job, const MemorySettings& settings, const Machine& machine)
    : job_(job),
      machine_(machine),
      adapters_(AdapterCosts::of(job, settings, machine)),
      teacher_(TeacherCosts::of(job, settings, machine)),
      training_{job.data.train, shares_prompts(job, settings.router_weight)},
      eval_{job.data.eval, shares_prompts(job, 0)},
      has_reference_(job.trains && job.needs.reference),
      balances_routers_(settings.router_weight > 0),
      merges_(job.trains && settings.merges),
      descriptions_(kModuleBytes * real(std::ssize(all_modules(job.model.spec)) + teacher_.modules) +
                    real(job.tokenizer_bytes) + job.data.held_bytes + adapters_.embeddings +
                    (job.data.questions.count > 0 || !job.needs.rewards.empty()
                         ? kTokenizerGrowth * real(job.tokenizer_bytes)
                         : 0) +
                    (machine.has_parquet_reader ? kParquetReader : 0)),
      storage_(settings.storage(machine.dtype)) {
  training_.costs = TokenCosts::of(job, settings, machine, training_.shares_prompts);
  eval_.costs = eval_.shares_prompts == training_.shares_prompts
                    ? training_.costs
                    : TokenCosts::of(job, settings, machine, eval_.shares_prompts);
}

const MemoryModel::Bases& MemoryModel::bases(const MemoryPlan& plan) const {
  const auto [found, is_new] = bases_.try_emplace(plan.expert_units);
  if (!is_new) return found->second;
  found->second.own = UnitSizes::of(job_.model, plan.expert_units, storage_, machine_.shard_ranks);
  if (job_.teacher && !job_.teacher->shares_base)
    found->second.teacher =
        UnitSizes::of(job_.teacher->model, plan.expert_units, teacher_.storage, machine_.shard_ranks);
  return found->second;
}

double MemoryModel::route(const MemoryPlan& plan) const {
  const auto& [own, teacher] = bases(plan);
  const double head_visits = teacher_.head_visits + (job_.trains_head() ? 1 : 0);
  const auto forward = [](const UnitSizes& base, double visits) {
    return base.embeddings + base.blocks + visits * base.head;
  };
  // Mismatched answers take a way forward of their own.
  return forward(own, head_visits) + forward(teacher, head_visits) +
         (job_.needs.mismatches ? forward(own, 1) : 0) + own.blocks +
         (plan.recompute ? own.rerun_experts : 0);
}

MemoryModel::Load MemoryModel::load(const Phase& phase, int64_t micro_batch_tokens,
                                    int64_t batches_per_pass) const {
  const auto [found, is_new] = phase.steps.try_emplace(micro_batch_tokens);
  const int64_t span = attention_span(job_.model.spec);
  for (size_t step = 0; is_new && step < phase.work.steps.size(); ++step) {
    const std::vector<ExampleShape>& examples = phase.work.steps[step];
    std::vector<SequenceLengths> lengths(examples.size());
    std::ranges::transform(examples, lengths.begin(), &ExampleShape::lengths);
    // Further ranks would get nothing.
    const int ranks = static_cast<int>(std::min<int64_t>(machine_.ranks, std::ssize(examples)));
    Phase::Assigned& assigned = found->second.emplace_back();
    for (const MicroBatches& batches : assign_to_ranks(lengths, ranks, micro_batch_tokens, span)) {
      assigned.emplace_back();
      for (const Slots& slots : batches) {
        BatchSize& size = assigned.back().emplace_back();
        for (const int64_t slot : slots) size = size + size_of(examples[slot], phase.shares_prompts);
      }
    }
  }

  Load most;
  for (const Phase::Assigned& assigned : found->second) {
    const int64_t busiest =
        std::ssize(*std::ranges::max_element(assigned, {}, &std::vector<BatchSize>::size));
    const int64_t passes = ceil_div(busiest, batches_per_pass);
    most.passes = std::max(most.passes, passes);
    most.batches_per_pass = std::max(most.batches_per_pass, ceil_div(busiest, passes));
    for (const std::vector<BatchSize>& batches : assigned) {
      std::vector<BatchSize> sums(passes);
      for (int64_t i = 0; i < std::ssize(batches); ++i) {
        most.batch.cover(batches[i]);
        sums[i % passes] = sums[i % passes] + batches[i];
      }
      for (const BatchSize& sum : sums) most.pass.cover(sum);
      most.step.cover(std::reduce(sums.begin(), sums.end()));
    }
  }
  return most;
}

// For the steps that were not assigned here, the engine holds a pass to these places. One of their
// micro-batches may be full, and of the examples that share the least and have the most labels.
MemoryModel::Load MemoryModel::training_load(const MemoryPlan& plan) const {
  Load most = load(training_, plan.micro_batch_tokens, plan.micro_batches_per_training_pass);
  if (training_.work.is_whole) return most;
  const double places =
      std::max(real(training_.work.longest), std::min(real(plan.micro_batch_tokens), most.step.places));
  most.batch = most.batch * (places / most.batch.places);
  for (const std::vector<ExampleShape>& step : training_.work.steps) {
    for (const ExampleShape& example : step) {
      const BatchSize size = size_of(example, training_.shares_prompts);
      most.batch.cover(
          {.tokens = places * size.tokens / size.places, .labels = places * size.labels / size.places});
    }
  }
  for (BatchSize* size : {&most.batch, &most.pass}) {  // Short answers make many sequences.
    size->cover({.sequences = std::min(real(training_.work.sampled_answers),
                                       size->places / real(training_.work.shortest + 1))});
  }
  most.pass.cover(most.batch);
  return most;
}

int64_t MemoryModel::tokens_per_training_pass(const MemoryPlan& plan) const {
  return training_.work.is_whole ? std::numeric_limits<int64_t>::max()
                                 : std::llround(training_load(plan).pass.places);
}

MemoryModel::Held MemoryModel::training(const MemoryPlan& plan, const Load& load) const {
  if (!job_.trains) return {};
  const TokenCosts& costs = training_.costs;
  const auto& [batch, pass, step, batches, passes] = load;
  const double layers = real(job_.model.spec.layers);
  const double hidden = costs.hidden.at(pass);
  // Each block's input, and the hidden states or their gradient. A graph also keeps the last output.
  Held held{.kept = (layers + 1) * hidden};
  if (!plan.recompute) held.kept += hidden + costs.graphs.at(pass) + costs.graphs.fixed * real(batches - 1);
  if (plan.offload_inputs && machine_.has_gpus) {
    held.offloaded = layers * hidden;
    held.kept = 2 * hidden;
  }
  if (plan.offload_inputs) held.kept += costs.hidden.at(machine_.has_gpus ? batch : pass);  // In both places.
  const bool is_teacher_first = job_.teacher && job_.teacher->runs_first;
  held.kept +=
      (costs.context + costs.embedding + (is_teacher_first ? teacher_.head_input : teacher_.kept)).at(pass);
  if (is_teacher_first) {
    held.teacher_kept = (costs.context + teacher_.kept).at(pass);
    held.teacher_working = teacher_.forward.at(batch);
  }
  if (balances_routers_) held.kept += kFloat * pass.places * batch.sequences;

  // The reference model goes forward beside the policy, and is gone before the way back.
  const double twin = has_reference_ ? 1 : 0;
  const double without_graph = has_reference_ || plan.recompute ? costs.forward.at(batch) : 0;
  const double sums = (costs.trained_head + costs.scored_head * twin + teacher_.running_sums).at(pass);
  held.working = std::max({is_teacher_first ? 0 : teacher_.forward.at(batch),
                           (plan.recompute ? costs.recomputed : costs.beyond_graph).at(batch),
                           twin * hidden + std::max(without_graph, costs.beyond_graph.at(batch)),
                           sums + costs.training_head.at(batch) + teacher_.head.at(batch)});
  held.waiting = std::max(twin * hidden, sums);
  if (plan.expert_units == 0) return held;

  // All micro-batches of the pass wait at a block's experts.
  const SplitCosts& split = costs.split;
  const double ahead =
      (split.forward * (1 + twin) + (is_teacher_first ? Cost() : teacher_.at_experts)).at(pass);
  const double back =
      plan.recompute ? split.backward.at(pass) + split.backward.fixed * real(batches - 1) : ahead;
  held.working =
      std::max({held.working, back + (plan.recompute ? split.beside : costs.beyond_graph).at(batch),
                ahead + std::max(costs.forward.at(batch), teacher_.forward.at(batch))});
  held.waiting = std::max({held.waiting, ahead, back});
  if (is_teacher_first) held.teacher_working += teacher_.at_experts.at(pass);
  return held;
}

MemoryModel::Held MemoryModel::scoring(const MemoryPlan& plan) const {
  const Workload& work = eval_.work;
  if (work.tokens == 0) return {};
  Load most = load(eval_, plan.micro_batch_tokens, plan.micro_batches_per_eval_pass);
  if (!work.is_whole) {
    most.batch = worst_size(real(std::max(work.longest, std::min(plan.micro_batch_tokens, work.tokens))));
    most.pass =
        worst_size(std::min(most.batch.places * real(plan.micro_batches_per_eval_pass), real(work.tokens)));
  }
  const TokenCosts& costs = eval_.costs;
  const double lanes = has_reference_ ? 2 : 1;
  const double hidden = lanes * costs.hidden.at(most.pass);
  // The head's inputs take the place of the hidden states, a micro-batch at a time.
  const double head_inputs = std::max(0.0, lanes * costs.scored_head.at(most.pass) - hidden);
  const double at_the_head =
      head_inputs + std::max(costs.hidden.at(most.batch) * 3,
                             costs.scoring_head.at(most.batch) + teacher_.head.at(most.batch));
  const double at_experts =
      plan.expert_units > 0 ? (costs.split.forward * lanes + teacher_.at_experts).at(most.pass) : 0;
  const double in_a_block =
      at_experts + std::max(costs.forward.at(most.batch), teacher_.forward.at(most.batch));
  return {.kept = hidden + (costs.context + teacher_.kept).at(most.pass),
          .working = std::max(in_a_block, at_the_head),
          .waiting = std::max(head_inputs, at_experts)};
}

// So many sequences have `caches` bytes. A pass prefills `prefilled` of them, of up to `longest` tokens.
// Trials take turns.
MemoryModel::Held MemoryModel::decoding(const MemoryPlan& plan, double sequences, double caches,
                                        double prefilled, double longest) const {
  const ModelSpec& spec = job_.model.spec;
  const CacheLayout layout(spec, {.dtype = machine_.dtype});
  // Attention may copy and widen a block's keys and values, and a recurrence its states.
  const double copies = 4 * caches / real(spec.layers) + sequences * real(layout.bytes(0));
  const auto size = [&](double tokens) { return BatchSize{tokens, tokens, sequences, sequences}; };
  const BatchSize pass = size(prefilled * longest + (sequences - prefilled));
  const BatchSize batch = size(std::min(pass.tokens, std::max(longest, real(plan.micro_batch_tokens))));
  const TokenCosts& costs = eval_.costs;
  const double logits = 3 * kFloat * sequences * real(spec.vocabulary);
  return {.kept = caches + logits + (costs.hidden + costs.context).at(pass) +
                  (plan.keeps_base ? bases(plan).own.shards * machine_.shard_ranks : 0),
          .working = copies + (plan.expert_units > 0 ? costs.split.forward.at(pass) : 0) +
                     std::max(costs.forward.at(batch), costs.scoring_head.at(batch))};
}

// The first pass of a batch takes all its prompts.
MemoryModel::Held MemoryModel::generating(const MemoryPlan& plan) const {
  const auto& [count, longest_prompt, answer_tokens] = job_.data.questions;
  if (count == 0) return {};
  const ModelSpec& spec = job_.model.spec;
  const double sequences = real(std::min(count, kBatchPrompts));
  const double one_cache =
      real(CacheLayout(spec, {.dtype = machine_.dtype}).bytes(longest_prompt + answer_tokens));
  const double caches = std::min(sequences * one_cache, std::max(one_cache, real(kBatchCacheBytes)));
  return decoding(plan, sequences, caches, sequences,
                  real(longest_prompt + (changes_rope_within(spec) ? answer_tokens : 0)));
}

// A pass prefills a prompt for each group that starts, and a rank's share may begin and end within one.
MemoryModel::Held MemoryModel::sampling(const MemoryPlan& plan) const {
  const Needs& needs = job_.needs;
  if (!needs.samples()) return {};
  const ModelSpec& spec = job_.model.spec;
  const int64_t longest = std::max(training_.work.longest, eval_.work.longest);
  const double sequences = real(plan.sampled_sequences);
  const double caches = sequences * real(CacheLayout(spec, {.dtype = machine_.dtype}).bytes(longest));
  const double groups =
      std::min(sequences, sequences / real(std::clamp<int64_t>(needs.eval_answers, 1, needs.answers)) + 2);
  Held held = changes_rope_within(spec) ? decoding(plan, sequences, caches, sequences, real(longest))
                                        : decoding(plan, sequences, caches, groups,
                                                   real(std::max<int64_t>(1, longest - needs.answer_tokens)));
  constexpr double kBytesPerSortedLogit =
      48;  // With its index, in the sort's two buffers, and its probability.
  held.working = std::max({held.working, kBytesPerSortedLogit * real(kRowsPerSort * spec.vocabulary),
                           kFloat * real(kExchangedFloats + needs.answer_tokens)});
  return held;
}

// Among more than two CPU ranks, Open MPI reduces through buffers of its own, of up to twice the operand.
// Two blocks are in flight at once, or one and the embeddings. malloc may keep some of that afterwards.
double MemoryModel::mpi_buffers() const {
  if (machine_.has_gpus || machine_.ranks <= 2 || !job_.trains) return 0;
  return 2 * (adapters_.largest_block + std::max(adapters_.largest_block, adapters_.vocabulary_block));
}

// What a CPU rank holds outside its arena.
double MemoryModel::cpu_runtime(const MemoryPlan& plan) const {
  // A thread has a matmul's panels, ours and BLAS's. While it attends over one head of one sequence, it has
  // four copies of the keys or values, and two bands of scores.
  constexpr double kPanels = kMiB;
  constexpr int64_t kBandQueries = 48;
  const AttentionShape& own = training_.costs.widest_attention;
  const AttentionShape attention{.heads = std::max(own.heads, teacher_.widest_attention.heads),
                                 .head_size = std::max(own.head_size, teacher_.widest_attention.head_size)};
  const double length = real(std::max(training_.work.longest, eval_.work.longest));
  const double attending = std::min(machine_.threads * length,
                                    real(attention.heads) * std::max(length, real(plan.micro_batch_tokens)));
  const double threads =
      machine_.threads * kPanels + attending * kFloat * real(4 * attention.head_size + 2 * kBandQueries);
  const bool uses_one_dnn =
      machine_.dtype != at::kFloat &&
      kernels::cpu_multiplies_narrow(machine_.dtype == at::kHalf ? kernels::Type::kFloat16
                                                                 : kernels::Type::kBFloat16);
  return kCpuRuntime + (built_with_cuda() ? kCudaLibraries : 0) + (uses_one_dnn ? kOneDnnRuntime : 0) +
         (machine_.ranks > 1 ? kMpiRuntime : 0) + threads + descriptions_;
}

double MemoryModel::adapter_bytes() const {
  return adapters_.trained + adapters_.reference + adapters_.mask +
         adapters_.copies * (training_.costs.narrowed + adapters_.dora_rows) + adapters_.frozen;
}

// A share of the gradient and of two moments; the whole gradients that are open, and their reductions.
double MemoryModel::optimizer_bytes() const {
  const double ranks = machine_.ranks;
  return job_.trains ? 3 * adapters_.trained / ranks + adapters_.gradient_buffers * (1 + 1 / ranks) : 0;
}

Footprint MemoryModel::sum_up(const MemoryPlan& plan, Held step, const WaitingTrials& others) const {
  step.kept += others.in_step;
  const Held teaching{step.teacher_kept + others.in_step, step.teacher_working};
  step.offloaded += others.offloaded;
  Held evaluation = scoring(plan);
  evaluation.kept += others.in_evaluation;
  const bool on_gpu = machine_.has_gpus;
  const double ranks = machine_.ranks;
  const double trains = job_.trains ? 1 : 0;
  const bool offloads_base = plan.offload_weights && on_gpu;
  const AdapterCosts& adapters = adapters_;
  const Held peak = std::ranges::max({step, teaching, evaluation, generating(plan), sampling(plan)}, {},
                                     [](const Held& held) { return held.kept + held.working; });
  const double kept_weights = plan.keeps_weights ? training_.costs.kept_weights
                              : plan.keeps_block ? training_.costs.kept_block
                                                 : 0;
  const auto& [own, teacher] = bases(plan);
  const double shards = own.shards + teacher.shards;
  Footprint sum{.base = (offloads_base ? 0 : shards) + kept_weights,
                .gather_buffers = machine_.shard_ranks > 1 || plan.offload_weights
                                      ? own.gather_buffers + teacher.gather_buffers
                                      : 0,
                .adapter = adapter_bytes() + teacher_.adapters + others.adapter,
                .optimizer = optimizer_bytes() + others.optimizer,
                .activations = peak.kept};
  const double lasting = sum.base + sum.gather_buffers + sum.adapter + sum.optimizer;

  // Each other phase uses the room of a step's activations, and of what does not exist then.
  const double loading = sum.base - kept_weights +
                         std::max(own.largest_unit, teacher.largest_unit) *
                             (plan.offload_weights ? 1 + 1.0 / machine_.shard_ranks : 1) +
                         std::max(adapters.loading, teacher_.loading) - lasting;
  const double attaching = std::max(adapters.attaching, teacher_.attaching) - sum.optimizer - kept_weights;
  const double initializing = adapters.initializing.device - sum.optimizer;
  const double block = trains * std::max(adapters.largest_block, adapters.vocabulary_block);
  // The norm widens a block's gradient to float64, a moment is restored a block at a time through a copy, and
  // the new parameters are sent from copies.
  const double updating = std::max(2 * block, ranks > 1 ? trains * adapters.trained / ranks : 0);
  const double reducing = mpi_buffers();
  const double kept_by_malloc = std::min(reducing, kMallocKeepsBytes);
  const double stepping = std::max(peak.kept + peak.working, updating) + reducing;
  const double on_any_rank = std::max({stepping, loading, attaching, initializing});
  // The first rank collects both moments, and from a GPU the parameters too, once for each file.
  const double collected =
      trains * (2 * adapters.trained + (on_gpu ? 2 * adapters.trained + adapters.reference : 0));
  const double saving =
      collected + adapters.combined + std::max(adapters.writing, on_gpu ? 0 : adapters.combining);
  // These two come before the weights load, and after they are gone.
  const double merging = merges_ ? std::min(machine_.threads, kMostMergeThreads) * adapters.merging : 0;
  const double unloaded =
      std::max(kTokenizerGrowth * real(job_.tokenizer_bytes + teacher_.tokenizer_bytes), merging);

  if (on_gpu) {
    const double transient = std::max(on_any_rank, adapters.combining);
    sum.working = transient - peak.kept;
    // Loading and the update come when nothing is kept, and take few, large tensors.
    const double holes = (kHolesAmongKept * (transient - peak.working) + kHolesAmongWorking * peak.working) *
                         (machine_.has_expandable_segments ? 1 : kHolesOfPlainSegments);
    sum.runtime = kGpuRuntime + (ranks > 1 ? kNcclRuntime : 0) + kGpuPages + holes;
    const double pinned = step.offloaded + (offloads_base ? shards : 0);
    sum.host = machine_.ranks_per_host *
                   (kGpuHostRuntime + descriptions_ + others.descriptions + adapters.initializing.host) +
               std::max(machine_.ranks_per_host * pinned + saving, machine_.ranks_per_host * unloaded);
    return sum;
  }
  const double on_others = std::max(on_any_rank, unloaded - lasting);
  const double transient = std::max(on_others, saving + kept_by_malloc);
  sum.working = transient - peak.kept;
  sum.runtime = cpu_runtime(plan) + others.descriptions + HostArena::kIdleShare * (lasting + transient) +
                HostArena::kIdleBytes;
  sum.host = sum.total() + (machine_.ranks_per_host - 1) * (sum.total() - transient + on_others);
  return sum;
}

Footprint MemoryModel::footprint(const MemoryPlan& plan, const WaitingTrials& others) const {
  return sum_up(plan, training(plan, training_load(plan)), others);
}

WaitingTrials MemoryModel::waiting(const MemoryPlan& plan) const {
  const Held step = training(plan, training_load(plan));
  const Held evaluation = scoring(plan);
  return {.adapter = adapter_bytes(),
          .optimizer = optimizer_bytes(),
          .in_step = std::max(step.kept + step.waiting, step.teacher_kept) + mpi_buffers(),
          .in_evaluation = evaluation.kept + evaluation.waiting,
          .offloaded = step.offloaded,
          .descriptions = descriptions_};
}

Footprint MemoryModel::footprint_when_full(const MemoryPlan& plan) const {
  Load full = training_load(plan);
  full.batches_per_pass = plan.micro_batches_per_training_pass;
  full.pass = full.batch * real(full.batches_per_pass);
  return sum_up(plan, training(plan, full), {});
}

int64_t MemoryModel::micro_batches(const MemoryPlan& plan) const {
  return load(training_, plan.micro_batch_tokens, 1).passes;
}

Traffic MemoryModel::traffic(const MemoryPlan& plan) const {
  const Load load = training_load(plan);
  const double passes = real(load.passes);
  const double from_others = 1 - 1 / static_cast<double>(machine_.ranks);
  const double inputs = real(job_.model.spec.layers) * training_.costs.hidden.at(load.step);
  // Sampling passes over the base for each token of each lot of answers, unless it keeps it.
  const int64_t lots =
      ceil_div(ceil_div(training_.work.sampled_answers, machine_.ranks), plan.sampled_sequences);
  const double decodings =
      plan.keeps_base ? std::min(1.0, real(lots)) : real(lots) * real(job_.needs.answer_tokens);
  const double shards = passes * route(plan) + decodings * bases(plan).own.shards;
  const double offloaded = (plan.offload_weights ? shards : 0) + (plan.offload_inputs ? 2 * inputs : 0);
  return {.passes = load.passes,
          .gathered = shards * (machine_.shard_ranks - 1),
          .adapter = (passes + 1) * adapters_.trained * from_others,
          .offload = machine_.has_gpus ? offloaded : 0};
}

}  // namespace peftrun
