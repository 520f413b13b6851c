#pragma once

namespace peftrun {

enum class KtoLoss { kKto, kApoZero };

struct KtoConfig {
  double beta{};
  double desirable_weight{};
  double undesirable_weight{};
  KtoLoss loss{};
};

}  // namespace peftrun
