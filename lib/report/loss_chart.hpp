#pragma once

#include <string>

#include "report/metrics.hpp"

namespace peftrun {

// The training and held-out losses over the steps, as an SVG image. Its size does not grow with a long run.
std::string loss_chart(const History& history);

}  // namespace peftrun
