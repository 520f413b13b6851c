#pragma once

#include <algorithm>
#include <optional>
#include <vector>

namespace peftrun {

enum class DpoLoss {
  kSigmoid,
  kIpo,
  kHinge,
  kExoPair,
  kNcaPair,
  kRobust,
  kBcoPair,
  kSppoHard,
  kAot,
  kAotUnpaired,
  kApoZero,
  kApoDown,
  kDiscopop,
  kSft,
  kSigmoidNorm,
  kUdpo,
};

enum class FDivergence { kReverseKl, kForwardKl, kJensenShannon, kAlpha };

struct DpoConfig {
  double beta{};
  std::vector<DpoLoss> losses{DpoLoss::kSigmoid};
  std::vector<double> loss_weights;  // Empty for 1 each.
  double label_smoothing{};
  std::optional<double> ld_alpha;
  FDivergence f_divergence{};
  double f_alpha{};
  double discopop_tau{};

  bool has(DpoLoss loss) const { return std::ranges::find(losses, loss) != losses.end(); }
  double weight(size_t index) const { return loss_weights.empty() ? 1 : loss_weights[index]; }
  // Whether one of the losses has label_smoothing in its very definition. The sigmoid loss then goes without,
  // as in TRL.
  bool models_label_noise() const {
    using enum DpoLoss;
    return has(kExoPair) || has(kRobust) || has(kAot) || has(kAotUnpaired) || has(kUdpo);
  }
};

}  // namespace peftrun
