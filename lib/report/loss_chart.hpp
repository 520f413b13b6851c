#pragma once

#include <string>

#include "report/metrics.hpp"

namespace peftrun {

// The training and held-out losses over the steps, as an SVG image.
std::string loss_chart(const History& history);

}  // namespace peftrun
