#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "config/values/scorers.hpp"

namespace peftrun {

enum class GrpoLoss { kDapo, kGrpo, kBnpo, kDrGrpo, kCispo, kSapo, kLuspo, kVespo };
enum class RewardScaling { kGroup, kBatch, kNone };
enum class RatioLevel { kEachToken, kSequence };

struct GrpoConfig {
  std::vector<ScorerConfig> rewards;
  int64_t generations{};
  std::optional<int64_t> eval_generations;
  int64_t max_tokens{};
  double temperature{};
  int64_t top_k{};
  double top_p{};
  double min_p{};
  double beta{};
  bool kl_correction{};
  GrpoLoss loss{};
  RewardScaling scale_rewards{};
  bool normalize_each_reward{};
  bool mask_cut_off{};
  int64_t iterations{};
  RatioLevel importance_sampling{};
  double epsilon{};
  std::optional<double> epsilon_high;
  std::optional<double> delta;
  std::vector<double> sapo_temperatures;  // These three are for a positive advantage, and a negative one.
  std::vector<double> vespo_k;
  std::vector<double> vespo_lambda;
  int64_t show_every{};
};

}  // namespace peftrun
