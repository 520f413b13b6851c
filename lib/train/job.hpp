#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "adapter/adapted_model.hpp"
#include "adapter/adapter_spec.hpp"
#include "adapter/peft/trained_rows.hpp"
#include "comm/collectives.hpp"
#include "config/config.hpp"
#include "data/load.hpp"
#include "model/base_model.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "train/adapter_watch.hpp"
#include "train/job_shape.hpp"
#include "train/memory_plan.hpp"

namespace peftrun {

class JobFiles;

// Everything that can be known, and refused, before the weights load.
struct Job {
  Config config;  // An adapter in model.path has been moved to model.base_adapters.
  Compute compute;
  JobShape shape;
  MemoryPlan memory;
  Group shard_group;
  AdaptedModel frozen;                   // The base, with model.base_adapters on it.
  BaseModel model;                       // Its weights, as they are sharded.
  AdapterSpec adapter;                   // The one that is trained or evaluated; it may be empty.
  std::optional<AdapterSpec> reference;  // For DPO: with it, `frozen` is the model at the run's start.
  Datasets data;
  TrainedRows rows;
  AdapterWatch adapter_files;
  std::map<std::string, std::string> tokenizer_files;  // Name -> content.
  std::set<std::string> included_adapters;  // Fingerprints of the frozen adapters that the result will hold.
  fs::path weights_folder;
  std::vector<fs::path> input_folders;  // Of the model, the tokenizer and the adapters.
  // Of the "base", the "data", the "eval_data" and any stored "adapter"s. All ranks have the same.
  std::map<std::string, std::string> fingerprints;
};

// Whether a job is to run on this machine. If so, it is fitted to the memory here, or refused.
enum class Venue { kHere, kElsewhere };

// The check phase: finds or downloads the files, and reads all but the weights. `adapter` is the stored
// adapter to continue or to evaluate, if any. `commit` is the hub base's when the run began, if it has. All
// ranks must call it.
Job check_job(const Config& config, Purpose purpose, const std::optional<std::string>& adapter, World& world,
              Venue venue = Venue::kHere, const std::string& commit = {});

// For a job that was checked for elsewhere, and is to run here after all. All ranks must call it.
void fit_to_machine(Job& job, World& world);

struct JobData {
  Datasets data;
  std::optional<Tokenizer> tokenizer;
};

// The check phase of training as far as the data. It needs neither the base's weights nor a GPU.
JobData check_data(const Config& config, World& world);

struct ModelJob {
  Job job;
  Tokenizer tokenizer;
};

using ReadInput = std::function<void(const TextTools&, const ModelSpec&)>;

// The check phase of a job that only runs the config's model, with its frozen adapters, and has no data.
// `read_input` runs in a phase, before the weights are fetched. All ranks must call it.
ModelJob check_model(const Config& config, JobFiles& files, const ReadInput& read_input, World& world);

struct JobOutline {
  Config config;  // As in Job.
  JobShape shape;
  Datasets data;
  std::optional<std::string> data_problem;  // If set, `data` is empty and the shape has rows of full length.
};

// As check_data(), for a plan. It goes on without the data if that or the tokenizer cannot be had.
JobOutline outline_job(const Config& config, World& world);

// The ranks that share one copy of the base. Throws InputError if distributed.shard_over does not divide
// them.
int shard_group_size(const Config& config, int ranks, int ranks_a_host);

}  // namespace peftrun
