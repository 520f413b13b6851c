#pragma once

#include "engine/sharded_model.hpp"
#include "job/job.hpp"
#include "report/metrics.hpp"
#include "scorer/scorer.hpp"

namespace peftrun {

// A scorer has failed, and all ranks know.
class ScorerFailure : public AgreedFailure {
 public:
  using AgreedFailure::AgreedFailure;
};

// Has a model answer the held-out questions, and the config's scorers judge that. They run on the root alone.
// All ranks must make the same calls. The world must outlive it.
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

 private:
  std::vector<double> score(const Question& question, const std::string& completion);  // By scorer.
  Metrics named(const std::vector<double>& scores) const;

  std::vector<ScorerConfig> configs_;
  bool logs_reward_ = false;
  int64_t samples_;
  World& world_;
  std::vector<std::unique_ptr<Scorer>> scorers_;
};

}  // namespace peftrun
