#include "report/loss_chart.hpp"

#include "report/chart.hpp"

namespace peftrun {

std::string loss_chart(const History& history) {
  // The two colours differ to colour-blind eyes too.
  Chart::Curve training{"Training", "#0072b2"};
  Chart::Curve held_out{.name = "Held-out", .color = "#d55e00", .is_sampled = true};
  for (const StepMetrics& step : history.steps)
    training.points.push_back({static_cast<double>(step.step), step.scores.loss});
  for (const EvalMetrics& evaluation : history.evaluations)
    held_out.points.push_back({static_cast<double>(evaluation.step), evaluation.scores.loss});
  return Chart{
      "The loss over the steps", "Loss", {training, held_out}, static_cast<double>(history.steps.size())}
      .svg();
}

}  // namespace peftrun
