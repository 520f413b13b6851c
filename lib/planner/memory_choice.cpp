#include "planner/memory_choice.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <ranges>
#include <utility>

#include "core/console/log.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

// Shares of the memory. Beyond the first, `auto` gives up speed to save more. Up to the second, it spends a
// GPU's memory on speed.
constexpr double kSafe = 0.9;
constexpr double kSpareOfGpu = 0.85;
constexpr int64_t kUnknownHostsBytesPerRank = 64 * kGiB;

// Below the first, GEMMs slow down more than offloading would cost.
constexpr int64_t kEfficientTokens = 1024;
constexpr int64_t kFewestTokens = 128;
constexpr int64_t kMostTokens = 16384;  // Beyond it, a micro-batch's fixed costs are under 1%.
constexpr int64_t kTokenStep = 2048;
constexpr int64_t kMostMicroBatches = 4096;
constexpr int64_t kMostSampledOnCpu = 64;  // Beyond these, reading the weights is a small part of a pass.
constexpr int64_t kMostSampledOnGpu = 512;
constexpr size_t kMostTrialsAtOnce = 32;    // Each has open files, and trackers.
constexpr int64_t kEvalPassTokens = 65536;  // Enough to hide any gather.

double share_of(double bytes, std::optional<int64_t> limit) {
  return limit ? bytes / static_cast<double>(*limit) : 0;
}

double fullness_of(const Footprint& need, const Machine& machine) {
  return std::max(share_of(need.total(), machine.rank_bytes), share_of(need.host, machine.host_bytes));
}

// How far a plan may grow for the sake of speed. A host also serves other programs, so only half of what the
// lean plan leaves of it is spare.
class SpareMemory {
 public:
  SpareMemory(const Footprint& lean, const Machine& machine) : rank_bytes_(machine.rank_bytes) {
    const int64_t host_bytes =
        machine.host_bytes.value_or(machine.ranks_per_host * kUnknownHostsBytesPerRank);
    host_limit_ = lean.host + std::max(0.0, kSafe * static_cast<double>(host_bytes) - lean.host) / 2;
  }

  bool holds(const Footprint& need) const {
    return share_of(need.total(), rank_bytes_) <= kSpareOfGpu && need.host <= host_limit_;
  }

  // What each rank may add to `need`.
  double bytes_beside(const Footprint& need, const Machine& machine) const {
    const double own =
        rank_bytes_ ? kSpareOfGpu * static_cast<double>(*rank_bytes_) - need.total() : HUGE_VAL;
    return machine.has_gpus ? own : std::min(own, (host_limit_ - need.host) / machine.ranks_per_host);
  }

 private:
  std::optional<int64_t> rank_bytes_;
  double host_limit_ = 0;
};

// The values of MemoryPlan::expert_units to try, from the fastest to the leanest. The last leaves a sixteenth
// of the experts' buffers, and about as much as the rest of a large block takes.
std::vector<int64_t> expert_splits(const JobShape& job, const MemorySettings& settings) {
  const bool has_experts = job.model.spec.experts > 0 || (job.teacher && job.teacher->model.spec.experts > 0);
  if (settings.expert_units || !has_experts) return {settings.expert_units.value_or(0)};
  return {0, 4, 16};
}

// With recomputation unless the config turns it off, from the fastest to the leanest.
std::vector<MemoryPlan> lean_plans(const MemorySettings& settings, const std::vector<int64_t>& splits,
                                   const Machine& machine) {
  MemoryPlan first = settings.plan(machine.has_gpus);
  first.micro_batches_per_training_pass = first.micro_batches_per_eval_pass = 1;
  std::vector<std::pair<bool, bool>> offloads{{first.offload_weights, first.offload_inputs}};
  if (settings.offload == Offload::kAuto && machine.has_gpus)
    offloads.insert(offloads.end(), {{false, true}, {true, false}, {true, true}});
  std::vector<MemoryPlan> plans;
  for (const int64_t fewest : {kEfficientTokens, kFewestTokens}) {
    for (const auto& [weights, inputs] : offloads) {
      if (inputs && !first.recompute) continue;
      MemoryPlan plan = first;
      plan.offload_weights = weights;
      plan.offload_inputs = inputs;
      do {
        for (const int64_t units : splits) plans.emplace_back(plan).expert_units = units;
        plan.micro_batch_tokens /= 2;
      } while (!settings.micro_batch_tokens && plan.micro_batch_tokens >= fewest);
    }
  }
  return plans;
}

// Each pass gathers the base and reduces the gradients, so where either moves bytes, passes take the spare
// memory.
MemoryPlan with_wide_passes(MemoryPlan plan, const TrialsMemory& model, const SpareMemory& spare) {
  const Machine& machine = model.machine();
  if (machine.ranks == 1 && !plan.offload_weights) return plan;
  const auto widen = [&](int64_t& count, int64_t most) {
    const auto counts = std::views::iota(int64_t{2}, std::max<int64_t>(2, most + 1));
    const auto too_many = std::ranges::partition_point(counts, [&](int64_t tried) {
      count = tried;
      return spare.holds(model.footprint_when_full(plan));
    });
    count = 1 + static_cast<int64_t>(too_many - counts.begin());
  };
  widen(plan.micro_batches_per_training_pass, kMostMicroBatches);
  widen(plan.micro_batches_per_eval_pass, kEvalPassTokens / plan.micro_batch_tokens);
  return plan;
}

// Smaller gather buffers may leave room for a step to take fewer passes.
MemoryPlan with_fewer_gathers(MemoryPlan plan, const std::vector<int64_t>& splits, const TrialsMemory& model,
                              const SpareMemory& spare) {
  const auto moved = [&](const MemoryPlan& other) {
    const Traffic traffic = model.traffic(other, {0, model.size()});
    return traffic.gathered + traffic.offload;
  };
  for (const int64_t units : splits) {
    if (units <= plan.expert_units || model.passes(plan) <= 1) continue;
    MemoryPlan split = plan;
    split.expert_units = units;
    split.micro_batches_per_training_pass = split.micro_batches_per_eval_pass = 1;
    if (!spare.holds(model.footprint(split))) continue;
    split = with_wide_passes(split, model, spare);
    if (moved(split) < moved(plan)) plan = split;
  }
  return plan;
}

// Recomputation is dropped where the graphs fit in the spare memory, and that adds no pass to a step.
std::optional<MemoryPlan> without_recomputation(const std::vector<MemoryPlan>& plans,
                                                const TrialsMemory& model, const SpareMemory& spare) {
  const Machine& machine = model.machine();
  for (MemoryPlan plan : plans) {
    if (plan.offload_inputs || plan.offload_weights != plans.front().offload_weights) break;
    if (plan.micro_batch_tokens < std::min(kEfficientTokens, plans.front().micro_batch_tokens)) break;
    if (plan.expert_units != plans.front().expert_units) continue;
    plan.recompute = false;
    if (!spare.holds(model.footprint(plan))) continue;
    plan = with_wide_passes(plan, model, spare);
    const bool moves_bytes = machine.ranks > 1 || plan.offload_weights;
    if (!moves_bytes || model.passes(plan) <= 1) return plan;
  }
  return std::nullopt;
}

// Each micro-batch dequantizes the weights, reads them and launches every kernel. So a GPU's spare memory
// goes to keeping the weights, and then to larger micro-batches, while neither adds a pass.
MemoryPlan with_fewer_fixed_costs(MemoryPlan plan, const MemorySettings& settings, const TrialsMemory& model,
                                  const SpareMemory& spare) {
  const bool moves_bytes = model.machine().ranks > 1 || plan.offload_weights;
  const auto take_if_affordable = [&](MemoryPlan wanted) {
    wanted.micro_batches_per_training_pass = wanted.micro_batches_per_eval_pass = 1;
    if (!spare.holds(model.footprint(wanted))) return false;
    wanted = with_wide_passes(wanted, model, spare);
    if (moves_bytes && model.passes(wanted) > model.passes(plan)) return false;
    plan = wanted;
    return true;
  };
  MemoryPlan keeping = plan;
  keeping.keeps_weights = true;
  if (!plan.offload_weights && model.footprint(keeping).base > model.footprint(plan).base)
    take_if_affordable(keeping);
  // Among plain segments, large batches of varying sizes leave holes that are hard to foresee.
  if (settings.micro_batch_tokens || !model.machine().has_expandable_segments) return plan;
  for (int64_t tokens = plan.micro_batch_tokens + kTokenStep; tokens <= kMostTokens; tokens += kTokenStep) {
    MemoryPlan larger = plan;
    larger.micro_batch_tokens = tokens;
    if (model.micro_batches(larger) < model.micro_batches(plan) && !take_if_affordable(larger)) break;
  }
  return plan;
}

// Work that is otherwise done again and again: gathering the base for each token that is
// generated, and dequantizing a block for each trial.
MemoryPlan with_shared_weights(MemoryPlan plan, const TrialsMemory& model, const SpareMemory& spare,
                               bool generates) {
  const auto take_if_affordable = [&](bool MemoryPlan::* keeps) {
    plan.*keeps = true;
    plan.*keeps = spare.holds(model.footprint(plan));
  };
  if (generates && (model.machine().shard_ranks > 1 || plan.offload_weights))
    take_if_affordable(&MemoryPlan::keeps_base);
  if (model.size() > 1 && model.machine().has_gpus && !plan.keeps_weights)
    take_if_affordable(&MemoryPlan::keeps_block);
  return plan;
}

// Sampling has the first call on the memory, since it is many times slower without: for the gathered base,
// and then for more answers to share each pass over the weights. What fits in a step's room is free.
MemoryPlan with_fast_sampling(MemoryPlan plan, std::span<const JobShape> trials, const TrialsMemory& model,
                              const SpareMemory& spare) {
  if (model.machine().shard_ranks > 1 || plan.offload_weights) {
    plan.keeps_base = true;
    plan.keeps_base = fullness_of(model.footprint(plan), model.machine()) <= kSafe;
  }
  int64_t answers = 1;
  for (const JobShape& trial : trials)
    answers = std::max({answers, trial.data.train.sampled_answers, trial.data.eval.sampled_answers});
  const int64_t most = std::min(ceil_div(answers, model.machine().ranks),
                                model.machine().has_gpus ? kMostSampledOnGpu : kMostSampledOnCpu);
  const double before = model.footprint(plan).total();
  const auto counts = std::views::iota(int64_t{2}, std::max<int64_t>(2, most + 1));
  const auto too_many = std::ranges::partition_point(counts, [&](int64_t tried) {
    plan.sampled_sequences = tried;
    const Footprint need = model.footprint(plan);
    return spare.holds(need) || need.total() <= before;
  });
  plan.sampled_sequences = 1 + static_cast<int64_t>(too_many - counts.begin());
  return plan;
}

std::vector<Wave> fill_waves(const MemoryPlan& plan, const TrialsMemory& model, const SpareMemory& spare) {
  std::vector<Wave> waves;
  for (size_t first = 0; first < model.size(); first = waves.back().end) {
    Wave& wave = waves.emplace_back(first, first + 1);
    while (wave.end < model.size() && wave.size() < kMostTrialsAtOnce &&
           spare.holds(model.footprint(plan, {first, wave.end + 1})))
      ++wave.end;
  }
  return waves;
}

MemoryPlan leanest_needed(const std::vector<MemoryPlan>& plans, const TrialsMemory& model) {
  const auto risk = [&](const MemoryPlan& plan) {
    return std::max(kSafe, fullness_of(model.footprint(plan), model.machine()));
  };
  const auto safe = std::ranges::find(plans, kSafe, risk);
  return safe != plans.end() ? *safe : std::ranges::min(plans, {}, risk);
}

}  // namespace

MemoryChoice MemoryChoice::make(std::span<const JobShape> trials, const MemorySettings& settings,
                                const Machine& machine) {
  const TrialsMemory model(trials, settings, machine);
  const std::vector<int64_t> splits = expert_splits(trials.front(), settings);
  std::vector<MemoryPlan> plans = lean_plans(settings, splits, machine);
  MemoryPlan lean = leanest_needed(plans, model);
  const SpareMemory spare(model.footprint(lean), machine);
  const bool samples = std::ranges::any_of(trials, &Needs::samples, &JobShape::needs);
  if (samples) lean = with_fast_sampling(lean, trials, model, spare);
  for (MemoryPlan& other : plans) {
    other.keeps_base = lean.keeps_base;
    other.sampled_sequences = lean.sampled_sequences;
  }
  // The reference kernels also save every dequantized weight.
  const bool may_grow = trials.front().trains && settings.kernels != KernelChoice::kReference;
  std::optional<MemoryPlan> fast;
  if (may_grow && !settings.gradient_checkpointing) fast = without_recomputation(plans, model, spare);
  MemoryPlan plan =
      fast ? *fast : with_fewer_gathers(with_wide_passes(lean, model, spare), splits, model, spare);
  if (may_grow && machine.has_gpus) plan = with_fewer_fixed_costs(plan, settings, model, spare);
  plan = with_shared_weights(plan, model, spare, trials.front().data.questions.count > 0 && !samples);
  plan.tokens_per_training_pass = model.tokens_per_training_pass(plan);

  std::vector<Wave> waves = fill_waves(plan, model, spare);
  const Wave fullest = std::ranges::max(waves, {}, [&](Wave wave) {
    const Footprint need = model.footprint(plan, wave);
    return std::pair(fullness_of(need, machine), need.total());
  });
  const Footprint footprint = model.footprint(plan, fullest);
  return {plan, footprint, model.traffic(plan, fullest), fullness_of(footprint, machine), std::move(waves)};
}

MemoryPlan generation_plan(const JobShape& job, const MemorySettings& settings, const Machine& machine) {
  const TrialsMemory model({&job, 1}, settings, machine);
  std::vector<MemoryPlan> plans;
  for (const int64_t units : expert_splits(job, settings))
    plans.emplace_back(settings.plan(machine.has_gpus)).expert_units = units;
  MemoryPlan plan = leanest_needed(plans, model);
  const Footprint need = model.footprint(plan);
  plan.spare_bytes = whole_bytes(std::max(0.0, SpareMemory(need, machine).bytes_beside(need, machine)));
  return plan;
}

bool MemoryChoice::is_tight() const { return fits() && fullness > kSafe; }

std::vector<std::string> ways_to_fit(std::span<const JobShape> trials, const MemorySettings& settings,
                                     const Machine& machine) {
  const JobShape& job = trials.front();
  std::vector<std::string> ways;
  using Edit = std::function<void(JobShape&, MemorySettings&, Machine&)>;
  const auto helps = [&](const std::string& way, const Edit& edit) {
    const bool fits = std::ranges::all_of(trials, [&](JobShape other_job) {
      MemorySettings other_settings = settings;
      Machine other_machine = machine;
      edit(other_job, other_settings, other_machine);
      return MemoryChoice::make({&other_job, 1}, other_settings, other_machine).fits();
    });
    if (fits) ways.push_back(way);
    return fits;
  };
  const auto try_setting = [&](const char* setting, const std::function<void(MemorySettings&)>& edit) {
    helps(fmt::format("set {}", setting), [&](JobShape&, MemorySettings& other, Machine&) { edit(other); });
  };
  if (machine.held_bytes > 0) {
    helps("end the other programs on the GPU, which nvidia-smi lists",
          [](JobShape&, MemorySettings&, Machine& other) {
            *other.rank_bytes += std::exchange(other.held_bytes, 0);
          });
  }
  try_setting("train.gradient_checkpointing=true",
              [](MemorySettings& other) { other.gradient_checkpointing = true; });
  try_setting("train.micro_batch_tokens=auto",
              [](MemorySettings& other) { other.micro_batch_tokens.reset(); });
  try_setting("distributed.offload=auto", [](MemorySettings& other) { other.offload = Offload::kAuto; });
  try_setting("distributed.expert_units=auto", [](MemorySettings& other) { other.expert_units.reset(); });
  try_setting("distributed.kernels=fast", [](MemorySettings& other) { other.kernels = KernelChoice::kFast; });
  helps("set distributed.shard_over=all",
        [](JobShape&, MemorySettings&, Machine& other) { other.shard_ranks = other.ranks; });
  if (!job.model.spec.quantized && settings.quantization != Quantization::kNf4)
    try_setting("model.quantization=nf4",
                [](MemorySettings& other) { other.quantization = Quantization::kNf4; });
  if (job.teacher && !job.teacher->model.spec.quantized &&
      job.needs.teacher->quantization.value_or(settings.quantization) != Quantization::kNf4 &&
      !job.teacher->shares_base)
    helps("set distill.teacher_quantization=nf4", [](JobShape& other, MemorySettings&, Machine&) {
      other.needs.teacher->quantization = Quantization::kNf4;
    });
  if (machine.has_gpus && machine.dtype == at::kFloat)
    helps("set model.dtype=bfloat16",
          [](JobShape&, MemorySettings&, Machine& other) { other.dtype = at::kBFloat16; });

  const int64_t sides = job.needs.examples == ExampleKind::kPair ? 2 : 1;
  const auto longest = static_cast<uint64_t>(std::max(job.data.train.longest, job.data.eval.longest) / sides);
  for (auto length = static_cast<int64_t>(std::bit_ceil(longest) / 2); length >= kFewestTokens; length /= 2) {
    const Edit cut = [&](JobShape& other, MemorySettings&, Machine&) {
      other.data = other.data.cut_to(length, sides);
    };
    const std::string way =
        job.needs.samples()
            ? fmt::format("keep data.max_length and an answer's max_tokens to {} together", length)
            : fmt::format("set data.max_length={}", length);
    if (helps(way, cut)) break;
  }

  constexpr int kMostTimes = 16;
  for (int times = 2; times <= kMostTimes; times *= 2) {
    const int ranks = times * machine.ranks;
    const Edit spread = [&](JobShape&, MemorySettings&, Machine& other) {
      other.shard_ranks = other.ranks = ranks;
    };
    const char* sharding = settings.shards_over_all ? "" : ", sharding over all";
    if (helps(fmt::format("use {} ranks, {} to a host{}", ranks, machine.ranks_per_host, sharding), spread))
      break;
  }
  return ways;
}

std::string describe_held_memory(const Machine& machine) {
  if (machine.held_bytes == 0) return {};
  return fmt::format(" free (other programs hold the rest of its {})",
                     format_bytes(machine.rank_bytes.value_or(0) + machine.held_bytes));
}

std::string describe_need(const Footprint& footprint, const Machine& machine) {
  if (share_of(footprint.total(), machine.rank_bytes) > share_of(footprint.host, machine.host_bytes)) {
    return fmt::format("a rank needs about {}, and {} has {}{}", format_bytes(whole_bytes(footprint.total())),
                       machine.has_gpus ? "its GPU" : "it", format_bytes(machine.rank_bytes.value_or(0)),
                       describe_held_memory(machine));
  }
  return fmt::format("a host needs about {} for its {} rank{}, and has {}",
                     format_bytes(whole_bytes(footprint.host)), machine.ranks_per_host,
                     machine.ranks_per_host == 1 ? "" : "s", format_bytes(machine.host_bytes.value_or(0)));
}

void require_fit(const MemoryChoice& choice, std::span<const JobShape> trials, const MemorySettings& settings,
                 const Machine& machine) {
  const std::string need = describe_need(choice.footprint, machine);
  if (choice.is_tight()) log::warn("memory is tight: {}", need);
  if (choice.fits() && trials.front().needs.samples() && !choice.plan.keeps_base &&
      (machine.shard_ranks > 1 || choice.plan.offload_weights)) {
    log::warn("a rank has no room for the whole base, so sampling gathers it for every token, which is slow");
  }
  if (choice.fits() && !choice.is_tight()) log::info("{}", need);
  if (choice.fits()) return;
  const std::vector<std::string> ways = ways_to_fit(trials, settings, machine);
  const bool lacks_host = share_of(choice.footprint.host, machine.host_bytes) >= choice.fullness;
  throw InputError(
      "the job does not fit: {}; {}{}. `peftrun plan` shows the parts; to try anyway, set {} to a larger "
      "size",
      need, ways.empty() ? kGeneralAdvice : join(ways, ", or "),
      trials.front().needs.samples()
          ? ", or lower train.batch_size and the number and max_tokens of the answers"
          : "",
      lacks_host ? "PEFTRUN_HOST_MEMORY" : "PEFTRUN_MEMORY");
}

}  // namespace peftrun
