#pragma once

#include <string>

#include "config/objectives.hpp"
#include "report/metrics.hpp"

namespace peftrun {

// The training and held-out losses over the steps, as an SVG image.
// Where the objective's loss says nothing of progress, it has the metric that does.
std::string loss_chart(const History& history, const ObjectiveInfo& objective);

}  // namespace peftrun
