#pragma once

#include <optional>
#include <string>
#include <vector>

#include "commands.hpp"

namespace peftrun {

struct CommandLine {
  enum class Command {
    kPrint,
    kTrain,
    kSweep,
    kEval,
    kPrepare,
    kShowConfig,
    kPreview,
    kPlan,
    kMerge,
    kExport,
    kInspectAdapter,
    kPush,
    kGenerate,
    kDoctor
  };

  Command command = Command::kPrint;
  std::string text;  // For kPrint: the help or the version.
  std::string config_file;
  std::vector<std::string> overrides;
  std::optional<int> ranks;  // --ranks N, of the commands that start ranks.
  bool has_auto_ranks = false;
  TrainOptions train;
  SweepOptions sweep;
  EvalOptions eval;
  PreviewOptions preview;
  PlanOptions plan;
  MergeRequest merge;
  ExportRequest gguf;
  InspectOptions inspect;
  PushRequest push;
  GenerateOptions generate;
  DoctorOptions doctor;

  // Throws InputError.
  static CommandLine parse(int count, const char* const* arguments);
};

}  // namespace peftrun
