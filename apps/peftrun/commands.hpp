#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/world.hpp"
#include "config/config.hpp"
#include "config/values/devices.hpp"
#include "generate/request.hpp"
#include "merge/merge.hpp"

// Every rank runs a command. Results go to stdout, from the root rank alone.
namespace peftrun {

struct TrainOptions {
  bool overwrite = false;
  std::optional<std::string> stop_after;
};

struct EvalOptions {
  std::optional<std::string> adapter;
  bool json = false;
};

struct PreviewOptions {
  int64_t rows = 5;
  bool json = false;
};

struct PlanOptions {
  std::optional<int> ranks;
  std::optional<int> ranks_a_host;
  std::optional<std::string> memory;
  std::optional<std::string> host_memory;
  bool json = false;
};

struct InspectOptions {
  std::string adapter;
  std::optional<std::string> base;
  std::optional<std::string> repair;
  std::vector<std::string> settings;
  bool json = false;
};

struct GenerateOptions {
  GenerationRequest request;
  bool json = false;
};

struct DoctorOptions {
  DeviceChoice device = DeviceChoice::kAuto;
  bool json = false;
};

// `loaded` is `config` before a per-device batch was made a global one.
void run_train(const Config& config, const Config& loaded, const TrainOptions& options, World& world);
void run_eval(const Config& config, const EvalOptions& options, World& world);
void run_prepare(Config config, World& world);
void run_preview(const Config& config, const PreviewOptions& options, World& world);
void run_plan(const Config& config, const PlanOptions& options, World& world);
void run_merge(const MergeRequest& request, World& world);
void run_inspect_adapter(const InspectOptions& options, World& world);
void run_generate(const GenerateOptions& options, World& world);
void run_doctor(const DoctorOptions& options, World& world);

}  // namespace peftrun
