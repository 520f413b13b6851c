#include <ATen/Parallel.h>

#include <nlohmann/json.hpp>

#include "comm/placement/placement.hpp"
#include "commands.hpp"
#include "config/sections/data.hpp"
#include "config/sections/distributed.hpp"
#include "config/sections/model.hpp"
#include "config/sections/train.hpp"
#include "core/console/log.hpp"
#include "core/json.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"
#include "data/batching/batch_plan.hpp"
#include "device/allocator_options.hpp"
#include "device/gpu.hpp"
#include "train/job.hpp"
#include "train/memory_choice.hpp"
#include "train/model_settings.hpp"

namespace peftrun {
namespace {

struct Part {
  const char* name;
  const char* meaning;
  double Footprint::* bytes;
};

constexpr auto kParts = std::to_array<Part>({
    {"base", "its shard of the frozen weights", &Footprint::base},
    {"gather_buffers", "two whole blocks", &Footprint::gather_buffers},
    {"adapter", "whole on every rank", &Footprint::adapter},
    {"optimizer", "its share of the gradients and moments", &Footprint::optimizer},
    {"activations", "kept through a sweep", &Footprint::activations},
    {"working", "of one block, the head, loading, saving or merging", &Footprint::working},
    {"runtime", "the program, the data and the allocator's holes", &Footprint::runtime},
});

// What the options leave open is as on this host, unless the plan is for GPUs that it lacks.
Machine machine_for(const Config& config, const PlanOptions& options, int ranks) {
  Machine machine{.ranks = ranks, .ranks_a_host = options.ranks_a_host.value_or(ranks)};
  if (machine.ranks_a_host > ranks)
    throw InputError("--ranks-per-host: {} is more than the {} of --ranks; lower it", machine.ranks_a_host,
                     ranks);
  const int on_last_host = (ranks - 1) % machine.ranks_a_host + 1;
  machine.shard_ranks = shard_group_size(config, ranks, on_last_host);
  machine.rank_bytes = options.memory ? parse_size(*options.memory, "--memory") : stated_rank_bytes();
  machine.host_bytes =
      options.host_memory ? parse_size(*options.host_memory, "--host-memory") : stated_host_bytes();

  const DeviceChoice device = config.distributed->device;
  const GpuSurvey survey = device == DeviceChoice::kCpu || options.memory ? GpuSurvey() : survey_gpus();
  const std::vector<GpuInfo>& gpus = survey.visible;
  machine.has_gpus = device == DeviceChoice::kAuto ? options.memory || !gpus.empty() || survey.why_expected
                                                   : device == DeviceChoice::kCuda;
  machine.has_expandable_segments = expects_expandable_segments();
  const bool is_here = !machine.has_gpus || !gpus.empty();
  if (is_here && !machine.host_bytes) machine.host_bytes = host_capacity();
  if (machine.has_gpus && !machine.rank_bytes) {
    if (gpus.empty()) {
      throw InputError(
          "{}, but {}; or give the size of the GPUs to plan for, such as --memory 24GiB, or pass "
          "distributed.device=cpu",
          survey.why_expected.value_or("the plan is for this host's GPUs"), survey.why_none);
    }
    // Those that the job's ranks would take.
    for (int index = 0; index < std::min<int64_t>(std::ssize(gpus), machine.ranks_a_host); ++index)
      machine.add_gpu(gpus[index].memory_bytes, bytes_held_by_others(index));
  }
  const bool lacks_bfloat16 = is_here && !std::ranges::all_of(gpus, computes_bfloat16);
  machine.dtype = dtype_for(config.model->dtype, machine.has_gpus, !lacks_bfloat16);
  return machine;
}

// The planned ranks share out the threads that this job's have claimed.
int threads_for(int ranks_a_host, const World& world) {
  if (environment_variable("OMP_NUM_THREADS")) return at::get_num_threads();
  return static_cast<int>(ceil_div(at::get_num_threads() * std::ssize(world.host_ranks()), ranks_a_host));
}

const char* offload_name(const MemoryPlan& plan) {
  if (plan.offload_weights) return plan.offload_inputs ? "both" : "weights";
  return plan.offload_inputs ? "activations" : "none";
}

template <typename Value>
OrderedJson or_null(const std::optional<Value>& value) {
  return value ? OrderedJson(*value) : OrderedJson();
}

struct Report {
  const JobOutline& job;
  const Machine& machine;
  MemoryChoice choice;
  std::optional<int64_t> steps;
  std::vector<std::string> advice;

  void print_json() const;
  void print_text() const;
};

void Report::print_json() const {
  OrderedJson parts;
  int64_t total = 0;
  for (const Part& part : kParts) {
    const int64_t bytes = whole_bytes(choice.footprint.*part.bytes);
    parts[part.name] = bytes;
    total += bytes;
  }
  const MemoryPlan& plan = choice.plan;
  const OrderedJson result{{"fits", choice.fits()},
                           {"device", machine.has_gpus ? "cuda" : "cpu"},
                           {"dtype", dtype_name(machine.dtype)},
                           {"ranks", machine.ranks},
                           {"bytes_per_rank", total},
                           {"parts", parts},
                           {"memory", or_null(machine.rank_bytes)},
                           {"memory_held_by_others", machine.held_bytes},
                           {"bytes_per_host", whole_bytes(choice.footprint.host)},
                           {"host_memory", or_null(machine.host_bytes)},
                           {"steps", or_null(steps)},
                           {"parameters", job.shape.model.parameters()},
                           {"trainable_parameters", count_parameters(job.shape.adapter)},
                           {"longest_example", job.shape.data.train.longest},
                           {"settings",
                            {{"micro_batch_tokens", plan.micro_batch_tokens},
                             {"gradient_checkpointing", plan.recompute},
                             {"offload", offload_name(plan)},
                             {"micro_batches_per_sweep", plan.micro_batches_per_training_sweep}}},
                           {"per_step",
                            {{"sweeps", choice.traffic.sweeps},
                             {"gathered_bytes", whole_bytes(choice.traffic.gathered)},
                             {"adapter_bytes", whole_bytes(choice.traffic.adapter)},
                             {"offload_bytes", whole_bytes(choice.traffic.offload)}}},
                           {"advice", advice},
                           {"data_problem", or_null(job.data_problem)}};
  fmt::print("{}\n", result.dump(-1, ' ', false, OrderedJson::error_handler_t::replace));
}

void Report::print_text() const {
  const auto size = [](double bytes) { return format_bytes(whole_bytes(bytes)); };
  const auto millions = [](int64_t count) { return static_cast<double>(count) / 1e6; };
  const auto line = [](const char* title, const std::string& text) { fmt::print("{:<11}{}\n", title, text); };
  const auto of_limit = [](std::optional<int64_t> limit) {
    return limit ? " of " + format_bytes(*limit) : "";
  };
  const auto& [plan, footprint, traffic, fullness] = choice;

  line("Model", fmt::format("{:.1f}M parameters, {}", millions(job.shape.model.parameters()),
                            name_of(job.config.model->quantization)));
  line("Adapter", fmt::format("{}: {:.2f}M trainable parameters", job.shape.adapter.describe(),
                              millions(count_parameters(job.shape.adapter))));
  line("Ranks",
       fmt::format("{} on {}, {} to a host, computing in {}", machine.ranks,
                   machine.has_gpus ? "GPUs" : "CPUs", machine.ranks_a_host, dtype_name(machine.dtype)));
  line("Data",
       fmt::format(fmt::runtime(job.data_problem ? "unknown, so every example is taken to have {} tokens"
                                                 : "the longest example has {} tokens"),
                   job.shape.data.train.longest));
  line("Steps", steps ? std::to_string(*steps) : "unknown without the data");
  line("Settings", fmt::format("micro_batch_tokens {}, gradient_checkpointing {}, offload {}",
                               plan.micro_batch_tokens, plan.recompute, offload_name(plan)));
  line("A step",
       fmt::format("{} sweep{}; a rank receives {} of the base and {} of the adapter{}", traffic.sweeps,
                   traffic.sweeps == 1 ? "" : "s", size(traffic.gathered), size(traffic.adapter),
                   traffic.offload > 0 ? ", and offload copies " + size(traffic.offload) : ""));
  line("A host", size(footprint.host) + of_limit(machine.host_bytes));
  line("A rank", size(footprint.total()) + of_limit(machine.rank_bytes) + describe_held_memory(machine));
  for (const Part& part : kParts)
    fmt::print("  {:<15}{:>10}  {}\n", part.name, size(footprint.*part.bytes), part.meaning);

  if (choice.fits()) {
    fmt::print("It fits{}{}.\n", choice.is_tight() ? ", barely" : "",
               machine.host_bytes ? "" : ", if a host has that much; --host-memory plans for a given host");
    return;
  }
  fmt::print("It does not fit: {}. To make it fit:\n", describe_need(footprint, machine));
  for (const std::string& way : advice) fmt::print("  {}{}\n", &way == advice.data() ? "" : "or ", way);
}

}  // namespace

void run_plan(const Config& config, const PlanOptions& options, World& world) {
  // Only the root plans. Several ranks that looked at one GPU would count each other's contexts.
  Machine machine = world.phase("check", [&] {
    return world.is_root() ? machine_for(config, options, options.ranks.value_or(world.size())) : Machine();
  });
  const JobOutline job = outline_job(config, world);
  if (!world.is_root()) return;
  machine.dtype = compute_type_for(job.config, job.shape.model.spec, machine.dtype);
  machine.threads = threads_for(machine.ranks_a_host, world);
  machine.has_parquet_reader = is_parquet_reader_loaded();
  if (job.data_problem) log::warn("planning without the data: {}", *job.data_problem);

  Report report{job, machine, MemoryChoice::make(job.shape, job.config, machine),
                job.config.train->max_steps};
  if (!job.data_problem)
    report.steps = BatchPlan(job.data.train, *job.config.train, job.config.data->shuffle).steps();
  if (!report.choice.fits()) report.advice = ways_to_fit(job.shape, job.config, machine);
  if (!report.choice.fits() && report.advice.empty()) report.advice = {kGeneralAdvice};
  options.json ? report.print_json() : report.print_text();
}

}  // namespace peftrun
