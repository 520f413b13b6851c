#pragma once

#include "comm/world.hpp"
#include "objective/scores.hpp"
#include "scorer/scorer.hpp"

namespace peftrun {

// A scorer has failed, and all ranks know.
class ScorerFailure : public AgreedFailure {
 public:
  using AgreedFailure::AgreedFailure;
};

// A setting's scorers, which run on the root alone. All ranks must make the same calls. The world must
// outlive it.
class ScorerPanel {
 public:
  // Starts their programs.
  ScorerPanel(std::vector<ScorerConfig> configs, World& world);

  const std::vector<ScorerConfig>& configs() const { return configs_; }
  // Refuses questions that a scorer cannot judge.
  void check(std::span<const Question> questions) const;
  // By scorer. Throws ScorerFailure.
  Metrics score(const Question& question, const Completion& completion);

 private:
  std::vector<ScorerConfig> configs_;
  World& world_;
  std::vector<std::unique_ptr<Scorer>> scorers_;
};

}  // namespace peftrun
