#pragma once

#include <optional>

#include "run/run_record.hpp"

namespace peftrun {

// What a launch does with the run that its output folder holds.
enum class Resumption {
  kStart,     // There is none.
  kResume,    // It is this run, and unfinished.
  kExtend,    // It is finished, and this launch has more steps.
  kFinished,  // It is this run, and nothing is left to train.
  kReplace,
  kRefuse,
};

Resumption decide_resumption(const std::optional<StoredRun>& stored, bool overwrite);

}  // namespace peftrun
