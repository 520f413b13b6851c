#pragma once

#include <string>

#include "train/metrics.hpp"

namespace peftrun {

constexpr const char* kLossChartFile = "loss.svg";

// The training and held-out losses over the steps, as an SVG image. Its size does not grow with a long run.
std::string loss_chart(const History& history);

}  // namespace peftrun
