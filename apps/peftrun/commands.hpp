#pragma once

#include <optional>
#include <string>

#include "comm/world.hpp"
#include "config/values/devices.hpp"
#include "export/export.hpp"
#include "generate/request.hpp"
#include "job/inspection_job.hpp"
#include "job/plan_job.hpp"
#include "merge/merge.hpp"
#include "run/push/push.hpp"
#include "train/single_run.hpp"

// Every rank runs a command. Results go to stdout, from the root rank alone.
namespace peftrun {

struct EvalOptions {
  std::optional<std::string> adapter;
  bool generate = false;
  bool compare = false;
  bool json = false;
};

struct SweepOptions {
  TrainOptions train;
  bool json = false;
};

struct PreviewOptions {
  int64_t rows = 5;
  bool json = false;
};

struct PlanOptions {
  MachineOptions machine;
  bool json = false;
};

struct InspectOptions {
  InspectionRequest request;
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

void run_train(const Launch& launch, const TrainOptions& options, World& world);
void run_sweep(const Config& config, const SweepOptions& options, World& world);
void run_eval(const Launch& launch, const EvalOptions& options, World& world);
void run_prepare(const Launch& launch, World& world);
void run_preview(const Launch& launch, const PreviewOptions& options, World& world);
void run_plan(const Launch& launch, const PlanOptions& options, World& world);
void run_merge(const MergeRequest& request, World& world);
void run_export(const ExportRequest& request, World& world);
void run_inspect_adapter(const InspectOptions& options, World& world);
void run_push(const PushRequest& request, World& world);
void run_generate(const GenerateOptions& options, World& world);
void run_doctor(const DoctorOptions& options, World& world);

}  // namespace peftrun
