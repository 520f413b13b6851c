#pragma once

namespace peftrun {

enum class DpoLoss { kSigmoid, kIpo };

struct DpoConfig {
  double beta{};
  DpoLoss loss{};
  double label_smoothing{};
};

}  // namespace peftrun
