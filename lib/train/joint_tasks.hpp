#pragma once

#include <deque>

#include "engine/sharded_engine.hpp"
#include "objective/objective.hpp"

namespace peftrun {

// Objective::compute() for several models over one base, as lanes of the same passes. Either all train, or
// none.
class JointTasks {
 public:
  // `between_passes` is called while answers are sampled.
  explicit JointTasks(std::function<void()> between_passes = [] {})
      : between_passes_(std::move(between_passes)) {}

  void add(Objective& objective, ShardedModel& model, std::vector<int64_t> examples,
           std::optional<TrainingStep> step = std::nullopt) {
    ShardedEngine& engine = engines_.emplace_back(model, std::move(step));
    engine.call_while_sampling(between_passes_);
    Objective::Task task = objective.prepare(engine, examples_.emplace_back(std::move(examples)));
    work_.emplace_back(&engine, std::move(task.work));
    finishers_.push_back(std::move(task.finish));
  }

  std::vector<Scores> compute() {
    ShardedEngine::run_together(work_);
    std::vector<Scores> scores;
    scores.reserve(finishers_.size());
    for (const auto& finish : finishers_) scores.push_back(finish());
    return scores;
  }

  const ShardedEngine& engine(size_t index) const { return engines_[index]; }
  std::span<const int64_t> examples(size_t index) const { return examples_[index]; }

 private:
  std::function<void()> between_passes_;
  std::deque<ShardedEngine> engines_;
  std::deque<std::vector<int64_t>> examples_;
  std::vector<std::pair<ShardedEngine*, Engine::Work>> work_;
  std::vector<std::function<Scores()>> finishers_;
};

}  // namespace peftrun
