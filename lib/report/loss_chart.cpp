#include "report/loss_chart.hpp"

#include <fmt/format.h>

#include <cctype>

#include "report/chart.hpp"

namespace peftrun {

std::string loss_chart(const History& history, const ObjectiveInfo& objective) {
  const std::string name(objective.progress_name());
  // The two colours differ to colour-blind eyes too.
  Chart::Curve training{"Training", "#0072b2"};
  Chart::Curve held_out{.name = "Held-out", .color = "#d55e00", .is_sampled = true};
  for (const StepMetrics& step : history.steps)
    training.points.push_back({static_cast<double>(step.step),
                               objective.loss_shows_progress() ? step.scores.loss : step.scores[name]});
  for (const EvalMetrics& evaluation : history.evaluations)
    held_out.points.push_back({static_cast<double>(evaluation.step), evaluation[objective.progress_metric]});
  return Chart{fmt::format("The {} over the steps", name),
               static_cast<char>(std::toupper(name[0])) + name.substr(1),
               {training, held_out},
               static_cast<double>(history.steps.size())}
      .svg();
}

}  // namespace peftrun
