#pragma once

namespace peftrun {

struct SimpoConfig {
  double beta{};
  double gamma{};
  double label_smoothing{};
  double sft_weight{};
  double alpha{};
};

}  // namespace peftrun
