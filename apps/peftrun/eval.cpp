#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "core/console/log.hpp"
#include "core/json.hpp"
#include "core/strings.hpp"
#include "report/answer_text.hpp"
#include "report/figures.hpp"
#include "train/evaluation.hpp"

namespace peftrun {
namespace {

OrderedJson evaluation_json(const Evaluation& evaluation) {
  const EvalMetrics& metrics = evaluation.metrics;
  OrderedJson result{{"loss", metrics.scores.loss},
                     {"examples", evaluation.examples},
                     {"target_tokens", evaluation.trained_tokens}};
  for (const auto& [name, value] : metrics.scores.metrics) result[name] = value;
  for (const auto& [name, value] : metrics.answer_scores) result[name] = value;
  if (evaluation.questions > 0)
    result.update({{"questions", evaluation.questions},
                   {"cut_off", metrics.cut_off},
                   {"samples", samples_json(metrics.samples)}});
  return result;
}

void print_figures(const char* label, const Evaluation& evaluation) {
  const EvalMetrics& metrics = evaluation.metrics;
  std::vector<std::string> figures;
  for (const Figure& figure : evaluation.objective.figures(metrics.scores))
    figures.push_back(format_figure(figure));
  fmt::print("{}Loss {:.4f} ({}) over {} {} with {} trained tokens.\n", label, metrics.scores.loss,
             join(figures), evaluation.examples, evaluation.objective.examples_noun(),
             evaluation.trained_tokens);
  if (evaluation.questions > 0)
    fmt::print("{}Over {} answers: {}\n", label, evaluation.questions, describe_answers(metrics));
}

void print_evaluation_text(const Evaluation& evaluation, const std::optional<Evaluation>& base) {
  const std::vector<SampleAnswer>& samples = evaluation.metrics.samples;
  // Another tokenizer may drop other rows.
  const auto has_twin = [&](size_t i) {
    return base && i < base->metrics.samples.size() && base->metrics.samples[i].prompt == samples[i].prompt;
  };
  for (size_t i = 0; i < samples.size(); ++i) {
    fmt::print("{}\n\n",
               has_twin(i) ? describe_sample({{"Base", &base->metrics.samples[i]}, {"Adapter", &samples[i]}})
                           : describe_sample({{"Model", &samples[i]}}));
  }
  if (base) print_figures("Base:    ", *base);
  print_figures(base ? "Adapter: " : "", evaluation);
}

}  // namespace

void run_eval(const Launch& launch, const EvalOptions& options, World& world) {
  const log::WithoutRepeats once;
  const Evaluation evaluation = evaluate_adapter(launch.request(), options.adapter, options.generate, world);
  std::optional<Evaluation> base;
  if (options.compare)
    base.emplace(evaluate_adapter(launch.request(), std::nullopt, options.generate, world));
  if (!world.is_root()) return;
  if (!options.json) return print_evaluation_text(evaluation, base);
  OrderedJson result = evaluation_json(evaluation);
  if (base) result["base"] = evaluation_json(*base);
  fmt::print("{}\n", result.dump());
}

}  // namespace peftrun
