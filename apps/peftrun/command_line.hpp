#pragma once

#include <string>
#include <vector>

#include "commands.hpp"

namespace peftrun {

struct CommandLine {
  enum class Command {
    kPrint,
    kTrain,
    kEval,
    kPrepare,
    kShowConfig,
    kPreview,
    kPlan,
    kMerge,
    kExport,
    kInspectAdapter,
    kGenerate,
    kDoctor
  };

  Command command = Command::kPrint;
  std::string text;  // For kPrint: the help or the version.
  std::string config_file;
  std::vector<std::string> overrides;
  TrainOptions train;
  EvalOptions eval;
  PreviewOptions preview;
  PlanOptions plan;
  MergeRequest merge;
  ExportRequest gguf;
  InspectOptions inspect;
  GenerateOptions generate;
  DoctorOptions doctor;

  // Throws InputError.
  static CommandLine parse(int count, const char* const* arguments);
};

}  // namespace peftrun
