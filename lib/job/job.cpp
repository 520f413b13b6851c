#include "job/job.hpp"

#include "comm/placement/cores.hpp"
#include "comm/placement/placement.hpp"
#include "config/sections/data.hpp"
#include "config/sections/distributed.hpp"
#include "config/sections/model.hpp"
#include "config/sections/tokenizer.hpp"
#include "config/sections/train.hpp"
#include "config/sweep.hpp"
#include "core/console/log.hpp"
#include "generate/request.hpp"
#include "job/chat_checks.hpp"
#include "job/job_check.hpp"
#include "job/requests.hpp"
#include "planner/memory_choice.hpp"

namespace peftrun {
namespace {

Group shard_group(const Config& config, const World& world) {
  if (config.distributed->shard_over.kind == ShardOver::Kind::kNode) return Group::of_host(world);
  return Group::of_run(world, shard_group_size(config, world.size(), world.size()));
}

Job place_job(const Config& config, World& world) {
  const DistributedConfig& distributed = *config.distributed;
  return {.config = config,
          .placement = {
              .compute = place_rank(world, distributed.device, config.model->dtype, distributed.kernels),
              .shard_group = world.phase("check", [&] { return shard_group(config, world); }),
              .timeout_seconds = distributed.timeout_seconds}};
}

// For reading a job's small files, which takes no GPU.
Job job_on_cpu(const Config& config, World& world) {
  return {.config = config,
          .placement = {.compute = place_rank(world, DeviceChoice::kCpu, Precision::kFloat32,
                                              config.distributed->kernels),
                        .shard_group = Group::of_all(world)}};
}

void check_tokenizer(const Job& job, JobFiles& files, JobCheck& check, const std::string& template_date,
                     World& world) {
  const std::vector<fs::path> folders = files.fetch_tokenizer(*job.config.tokenizer);
  const std::string today = world.from_root(template_date.empty() ? todays_date() : template_date);
  world.phase("check", [&] { check.read_tokenizer(folders, today); });
  if (files.teacher() == nullptr) return;
  const std::vector<fs::path> teachers = files.teacher()->fetch_tokenizer({});
  world.phase("check", [&] { check.check_teacher_tokenizer(teachers); });
}

void check_text(const Job& job, JobFiles& files, JobCheck& check, const JobRequest& request, int threads,
                World& world) {
  check_tokenizer(job, files, check, request.template_date, world);
  check.read_data(world, threads);
}

void open_weights(JobFiles& files, JobCheck& check, World& world) {
  const fs::path weights_folder = files.fetch_weights();
  world.phase("check", [&] { check.open_weights(weights_folder); });
  if (files.teacher() == nullptr) return;
  const fs::path teachers = files.teacher()->fetch_weights();
  world.phase("check", [&] { check.open_teacher_weights(teachers); });
}

void assemble(const Job& job, JobCheck& check, World& world) {
  world.phase("check", [&] { check.assemble(); });
  for (const auto& [what, mine] : job.inputs.fingerprints) world.check_same(what, mine);
}

MemoryChoice choose_memory(const Job& job, std::span<const JobShape> shapes, World& world) {
  const Machine machine = Machine::of_job(job.placement.compute, job.placement.shard_group, world);
  return world.phase("check", [&] {
    const MemorySettings settings = memory_settings(job.config);
    MemoryChoice choice = MemoryChoice::make(shapes, settings, machine);
    require_fit(choice, shapes, settings, machine);
    return choice;
  });
}

// Makes `job`, a copy of the sweep's, into the trial's. The seed chooses among the rows, too, and an
// objective's settings may say how they are read.
JobCheck check_trial(Job& job, int64_t trial, const JobCheck& shared, bool has_data, int threads,
                     World& world) {
  const auto reading = [&] { return std::pair(job.config.train->seed, needs_of(job.config).examples); };
  const auto shared_reading = reading();
  JobCheck check = world.phase("check", [&] {
    job.config = trial_config(job.config, trial);
    return shared.for_trial(job);
  });
  if (has_data && reading() != shared_reading) check.read_data(world, threads);
  job.shape = world.phase("check", [&] { return check.shape(has_data); });
  return check;
}

std::vector<JobShape> trial_shapes(const Job& sweep, const JobCheck& shared, bool has_data, int threads,
                                   World& world) {
  std::vector<JobShape> shapes;
  for (int64_t trial = 0; trial < sweep.config.sweep->trials(); ++trial) {
    Job job = sweep;
    check_trial(job, trial, shared, has_data, threads, world);
    shapes.push_back(std::move(job.shape));
  }
  return shapes;
}

// Beside a pass over as many tokens as a decoding step has.
void choose_generation_memory(Job& job, const JobCheck& check, World& world) {
  const Machine machine = Machine::of_job(job.placement.compute, job.placement.shard_group, world);
  job.placement.memory = world.phase("check", [&] {
    JobShape shape = check.shape(/*has_data=*/false);
    shape.data = {.eval = DataShape::of_full_examples({kBatchPrompts}, 1, /*has_eval=*/true).eval};
    return generation_plan(shape, memory_settings(job.config), machine);
  });
}

}  // namespace

BatchPlan batch_plan(const Config& config, const Dataset& train) {
  return {train, *config.train, config.data->shuffle, needs_of(config).steps_per_batch};
}

Job check_job(const JobRequest& request, World& world, MemoryCheck memory) {
  const int threads = claim_cores(world);
  Job job = place_job(request.config, world);
  JobFiles files(job.config, request.adapter, world, request.commit);
  files.find_teacher(job.config);
  JobCheck check(job, files, request.purpose);
  // The small files come first, so that a mistake shows before a long download.
  world.phase("check", [&] { check.read_configs(); });
  check_text(job, files, check, request, threads, world);
  job.shape = world.phase("check", [&] { return check.shape(/*has_data=*/true); });
  if (memory == MemoryCheck::kNow) fit_to_machine(job, world);
  open_weights(files, check, world);
  assemble(job, check, world);
  return job;
}

void fit_to_machine(Job& job, World& world) {
  job.placement.memory = choose_memory(job, {&job.shape, 1}, world).plan;
}

TrialJobs::TrialJobs(const JobRequest& request, World& world, MemoryCheck memory)
    : world_(world),
      threads_(claim_cores(world)),
      shared_(place_job(request.config, world)),
      files_(std::make_unique<JobFiles>(shared_.config, request.adapter, world, request.commit)),
      check_(std::make_unique<JobCheck>(shared_, *files_, request.purpose)) {
  files_->find_teacher(shared_.config);
  world.phase("check", [&] { check_->read_configs(); });
  check_text(shared_, *files_, *check_, request, threads_, world);
  if (memory == MemoryCheck::kNow) waves();
  open_weights(*files_, *check_, world);
}

TrialJobs::~TrialJobs() = default;

const std::vector<Wave>& TrialJobs::waves() {
  if (!waves_.empty()) return waves_;
  MemoryChoice choice =
      choose_memory(shared_, trial_shapes(shared_, *check_, /*has_data=*/true, threads_, world_), world_);
  shared_.placement.memory = choice.plan;
  return waves_ = std::move(choice.waves);
}

Job TrialJobs::job(int64_t trial) {
  Job job = shared_;
  JobCheck check = check_trial(job, trial, *check_, /*has_data=*/true, threads_, world_);
  assemble(job, check, world_);
  return job;
}

Job prepare_job(JobRequest request, World& world) {
  // The node with the network is seldom the one with the GPUs, and neither cache depends on them.
  DistributedConfig& distributed = *request.config.distributed;
  distributed.device = DeviceChoice::kCpu;
  distributed.shard_over = {};
  distributed.offload = Offload::kAuto;
  Job job = check_job(request, world, MemoryCheck::kSkip);
  if (job.data.is_cached) return job;
  throw AgreedFailure(ExitCode::kFailed,
                      "the files are downloaded, but the tokens could not be cached; set PEFTRUN_CACHE to a "
                      "folder that can be written and has room");
}

ModelJob check_model(const Config& config, JobFiles& files, const ReadInput& read_input, World& world) {
  claim_cores(world);
  Job job = place_job(config, world);
  JobCheck check(job, files, Purpose::kEvaluate);
  world.phase("check", [&] { check.read_configs(); });
  check_tokenizer(job, files, check, "", world);
  world.phase("check", [&] { check.read_other_input(read_input); });
  check.fuse_newest_adapter();
  if (world.size() > 1 || job.placement.memory.offload_weights) choose_generation_memory(job, check, world);
  open_weights(files, check, world);
  assemble(job, check, world);
  return {std::move(job), *check.take_tokenizer()};
}

JobData check_data(const JobRequest& request, World& world) {
  const int threads = claim_cores(world);
  Job job = job_on_cpu(request.config, world);
  job.config.distributed->offload = Offload::kAuto;
  JobFiles files(job.config, request.adapter, world);
  JobCheck check(job, files, request.purpose);
  world.phase("check", [&] { check.read_configs(); });
  check_text(job, files, check, request, threads, world);
  return {std::move(job.data), check.take_tokenizer()};
}

JobOutline outline_job(const JobRequest& request, World& world) {
  const log::WithoutRepeats once;
  const int threads = claim_cores(world);
  Job job = job_on_cpu(request.config, world);
  JobFiles files(job.config, request.adapter, world);
  files.find_teacher(job.config);
  JobCheck check(job, files, request.purpose);
  world.phase("check", [&] { check.read_configs(); });
  std::optional<std::string> problem;
  try {
    check_text(job, files, check, request, threads, world);
  } catch (const AgreedFailure& failure) {
    problem = failure.what();
  }
  std::vector<JobShape> shapes = trial_shapes(job, check, /*has_data=*/!problem, threads, world);
  if (shapes.empty())
    shapes.push_back(world.phase("check", [&] { return check.shape(/*has_data=*/!problem); }));
  return {std::move(job.config), std::move(shapes), std::move(job.data), std::move(problem)};
}

}  // namespace peftrun
