#pragma once

#include "train/active_run.hpp"
#include "train/scoring/answer_judge.hpp"
#include "train/stop_rule.hpp"

namespace peftrun {

enum class RunRole { kAlone, kTrial };

// The train and evaluate phases of one run, or of a sweep's wave, whose runs share a base. Each goes on until
// it has a result or diverges, with evaluations and checkpoints between. On a request to stop, the others are
// saved, and its reason is returned. They are also saved if a scorer fails. All ranks must call it.
std::string train_together(std::vector<ActiveRun*> runs, RunRole role, AnswerJudge& judge, StopRule& stop,
                           World& world);

}  // namespace peftrun
