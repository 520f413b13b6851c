#pragma once

#include "engine/sharded_model.hpp"
#include "job/job.hpp"
#include "objective/objective.hpp"
#include "report/metrics.hpp"
#include "train/scoring/scorer_panel.hpp"

namespace peftrun {

// The config's scorers: those that judge the model's answers to the held-out questions, and the objective's
// rewards. All ranks must make the same calls. The world must outlive it.
class AnswerJudge {
 public:
  // Starts the scorers' programs.
  AnswerJudge(const Config& config, World& world);

  // Refuses questions that a scorer cannot judge.
  void check(const Job& job) const;
  // Fills in the answers' scores and samples, if the job has questions. All ranks call `between_steps` often,
  // and it may end the work by throwing AgreedFailure. Throws ScorerFailure or ModelOverflow.
  void judge(
      const Job& job, ShardedModel& model, EvalMetrics& evaluation,
      const std::function<void()>& between_steps = [] {});

  // The job's objective, over its training data or its held-out data. The job and the judge must outlive it,
  // and it may throw ScorerFailure.
  std::unique_ptr<Objective> make_objective(const Job& job, Purpose purpose);
  // What all ranks call between two held-out answers that the rewards judge. It may throw AgreedFailure.
  void call_between_held_out_rewards(std::function<void()> call) { between_rewards_ = std::move(call); }

 private:
  Metrics with_sum(Metrics scores) const;
  std::vector<SampleAnswer> reward(const Job& job, const PromptRows& rows, std::span<const int64_t> examples,
                                   std::span<const SampledAnswer> answers);

  ScorerPanel scorers_;
  ScorerPanel rewards_;
  std::function<void()> between_rewards_;
  bool logs_sum_ = false;
  int64_t samples_;
  World& world_;
};

}  // namespace peftrun
