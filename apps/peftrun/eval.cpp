#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "core/json.hpp"
#include "core/strings.hpp"
#include "report/figures.hpp"
#include "train/evaluation.hpp"

namespace peftrun {
namespace {

void print_evaluation_json(const Evaluation& evaluation) {
  OrderedJson result{{"loss", evaluation.scores.loss},
                     {"examples", evaluation.examples},
                     {"target_tokens", evaluation.trained_tokens}};
  for (const auto& [name, value] : evaluation.scores.metrics) result[name] = value;
  fmt::print("{}\n", result.dump());
}

void print_evaluation_text(const Evaluation& evaluation) {
  std::vector<std::string> figures;
  for (const Figure& figure : evaluation.objective.figures(evaluation.scores))
    figures.push_back(format_figure(figure));
  fmt::print("Loss {:.4f} ({}) over {} {} with {} trained tokens.\n", evaluation.scores.loss, join(figures),
             evaluation.examples, evaluation.objective.examples_noun(), evaluation.trained_tokens);
}

}  // namespace

void run_eval(const Launch& launch, const EvalOptions& options, World& world) {
  const Evaluation evaluation = evaluate_adapter(launch.request(), options.adapter, world);
  if (world.is_root()) (options.json ? print_evaluation_json : print_evaluation_text)(evaluation);
}

}  // namespace peftrun
