#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "config/config.hpp"
#include "data/batching/batch_plan.hpp"
#include "data/load.hpp"
#include "engine/model_setup.hpp"
#include "job/job_inputs.hpp"
#include "planner/trials_memory.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {

class JobCheck;
class JobFiles;
struct GenerationTask;

struct JobRequest {
  Config config;
  Purpose purpose = Purpose::kTrain;
  std::optional<std::string> adapter;  // The stored one to train further or to evaluate.
  // These two are empty unless an earlier launch of the run has fixed them.
  std::string commit;  // Of a base on the hub.
  std::string template_date;
};

// Everything that can be known, and refused, before the weights load. Each later stage takes the parts that
// it uses.
struct Job {
  Config config;  // An adapter in model.path has been moved to model.base_adapters.
  Placement placement;
  ModelSetup model;
  Datasets data;
  JobShape shape;
  JobInputs inputs;
  std::shared_ptr<const GenerationTask> generation;  // For data.questions, if there are any.
  // The first is set where the objective samples answers, and the second where it has them judged.
  std::set<int32_t> stop_tokens;
  std::function<std::string(const Prompt&, std::span<const int32_t>)> text_of_answer;
};

// The data set must outlive it.
BatchPlan batch_plan(const Config& config, const Dataset& train);

// Whether the job is fitted to this machine's memory, or refused, before its weights are downloaded.
enum class MemoryCheck { kNow, kSkip };

// The check phase: finds or downloads the files, and reads all but the weights. All ranks must call each
// function here.
Job check_job(const JobRequest& request, World& world, MemoryCheck memory = MemoryCheck::kNow);

// For a job that skipped it, and is to run here after all.
void fit_to_machine(Job& job, World& world);

// The check phase of a sweep. What its trials share is read once. The world must outlive it.
class TrialJobs {
 public:
  TrialJobs(const JobRequest& request, World& world, MemoryCheck memory);
  TrialJobs(const TrialJobs&) = delete;
  TrialJobs& operator=(const TrialJobs&) = delete;
  ~TrialJobs();

  // Fits the sweep to the machine, if that was skipped.
  const std::vector<Wave>& waves();
  // The same as check_job() gives for the trial's own config, but for the memory plan.
  Job job(int64_t trial);

 private:
  World& world_;
  int threads_;
  Job shared_;
  std::unique_ptr<JobFiles> files_;
  std::unique_ptr<JobCheck> check_;
  std::vector<Wave> waves_;
};

// Leaves the files and the tokens in their caches, for a machine with no network. It takes no GPU.
Job prepare_job(JobRequest request, World& world);

struct JobData {
  Datasets data;
  std::optional<Tokenizer> tokenizer;
};

// The check phase as far as the data. It needs neither the base's weights nor a GPU.
JobData check_data(const JobRequest& request, World& world);

struct ModelJob {
  Job job;
  Tokenizer tokenizer;
};

using ReadInput = std::function<void(const TextTools&, const ModelSpec&)>;

// The check phase of a job that only runs the config's model, with its frozen adapters, and has no data.
// `read_input` runs in a phase, before the weights are fetched.
ModelJob check_model(const Config& config, JobFiles& files, const ReadInput& read_input, World& world);

struct JobOutline {
  Config config;                 // As in Job.
  std::vector<JobShape> shapes;  // Its own, or those of its sweep's trials.
  Datasets data;
  std::optional<std::string>
      data_problem;  // If set, `data` is empty and the shape has examples of full length.
};

// As check_data(), for a plan. It goes on without the data if that or the tokenizer cannot be had.
JobOutline outline_job(const JobRequest& request, World& world);

}  // namespace peftrun
