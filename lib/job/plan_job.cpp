#include "job/plan_job.hpp"

#include <ATen/Parallel.h>

#include "comm/placement/placement.hpp"
#include "config/sections/distributed.hpp"
#include "config/sections/model.hpp"
#include "config/sections/train.hpp"
#include "config/sweep.hpp"
#include "core/console/log.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"
#include "data/batching/batch_plan.hpp"
#include "device/allocator_options.hpp"
#include "device/gpu.hpp"
#include "job/model_settings.hpp"
#include "job/requests.hpp"

namespace peftrun {
namespace {

// What the options leave open is as on this host, unless the plan is for GPUs that it lacks.
Machine machine_for(const Config& config, const MachineOptions& options, int ranks) {
  Machine machine{.ranks = ranks, .ranks_per_host = options.ranks_per_host.value_or(ranks)};
  if (machine.ranks_per_host > ranks)
    throw InputError("--ranks-per-host: {} is more than the {} of --ranks; lower it", machine.ranks_per_host,
                     ranks);
  const int on_last_host = (ranks - 1) % machine.ranks_per_host + 1;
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
    for (int index = 0; index < std::min<int64_t>(std::ssize(gpus), machine.ranks_per_host); ++index)
      machine.add_gpu(gpus[index].memory_bytes, bytes_held_by_others(index));
  }
  const bool lacks_bfloat16 = is_here && !std::ranges::all_of(gpus, computes_bfloat16);
  machine.dtype = dtype_for(config.model->dtype, machine.has_gpus, !lacks_bfloat16);
  return machine;
}

// The planned ranks share out the threads that this job's have claimed.
int threads_for(int ranks_per_host, const World& world) {
  if (environment_variable("OMP_NUM_THREADS")) return at::get_num_threads();
  return static_cast<int>(ceil_div(at::get_num_threads() * std::ssize(world.host_ranks()), ranks_per_host));
}

}  // namespace

std::optional<JobPlan> plan_job(const JobRequest& request, const MachineOptions& options, World& world) {
  // Only the root plans. Several ranks that looked at one GPU would count each other's contexts.
  Machine machine = world.phase("check", [&] {
    return world.is_root() ? machine_for(request.config, options, options.ranks.value_or(world.size()))
                           : Machine();
  });
  JobOutline job = outline_job(request, world);
  if (!world.is_root()) return std::nullopt;
  machine.dtype = compute_type_for(job.config, job.shapes.front().model.spec, machine.dtype);
  if (const auto& teacher = job.shapes.front().teacher)
    machine.dtype = compute_type_for(job.config, teacher->model.spec, machine.dtype);
  machine.threads = threads_for(machine.ranks_per_host, world);
  machine.has_parquet_reader = is_parquet_reader_loaded();
  if (job.data_problem) log::warn("planning without the data: {}", *job.data_problem);

  const MemorySettings settings = memory_settings(job.config);
  const MemoryChoice choice = MemoryChoice::make(job.shapes, settings, machine);
  const Config first = job.config.sweep->trials() > 0 ? trial_config(job.config, 0) : job.config;
  const std::optional<int64_t> steps =
      job.data_problem ? first.train->max_steps : batch_plan(first, job.data.train).steps();
  std::vector<std::string> advice;
  if (!choice.fits()) advice = ways_to_fit(job.shapes, settings, machine);
  if (!choice.fits() && advice.empty()) advice = {kGeneralAdvice};
  return JobPlan{std::move(job), machine, choice, steps, std::move(advice)};
}

}  // namespace peftrun
