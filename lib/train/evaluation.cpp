#include "train/evaluation.hpp"

#include <cmath>

#include "config/sections/eval.hpp"
#include "config/sections/train.hpp"
#include "core/console/log.hpp"
#include "engine/sharded_engine.hpp"
#include "train/scoring/answer_judge.hpp"

namespace peftrun {
namespace {

Job check_evaluation(JobRequest request, const std::optional<std::string>& adapter, World& world) {
  request.purpose = Purpose::kEvaluate;
  request.adapter = adapter;
  return check_job(request, world);
}

void with_engine(const Job& job, World& world, const std::function<void(Engine&, ShardedModel&)>& use) {
  ShardedModel model(job.model, job.placement, world);
  model.load();
  model.attach();
  world.lockstep("evaluate", [&] {
    ShardedEngine engine(model);
    use(engine, model);
  });
  model.unload();
}

void choose_scorers(Config& config, bool generates) {
  std::vector<ScorerConfig>& scorers = config.eval->scorers;
  if (generates && scorers.empty()) {
    log::info("eval.scorers is empty, so the answers are scored by exact_match");
    scorers.push_back({.kind = ScorerConfig::Kind::kExactMatch, .name = "exact_match"});
  } else if (!generates && !scorers.empty()) {
    log::info("eval.scorers judge answers only with --generate");
    config.eval->max_questions = 0;
  }
}

}  // namespace

Evaluation evaluate_adapter(JobRequest training, const std::optional<std::string>& adapter, bool generates,
                            World& world) {
  choose_scorers(training.config, generates);
  AnswerJudge judge(training.config, world);
  Job job = check_evaluation(training, adapter, world);
  judge.check(job);
  const Dataset& data = job.data.eval;
  const std::vector<int64_t> examples = every_example(data);
  const ObjectiveKind& kind = objective_kind(job.config.train->objective);
  const std::unique_ptr<Objective> objective = judge.make_objective(job, Purpose::kEvaluate);
  if (job.shape.needs.samples() && std::exchange(job.model.reference, std::nullopt))
    log::info("the reference model is not run on the sampled answers, so the loss has no term for it");
  // A saved adapter holds the ones that it was trained on top of, so it and its reference model may need
  // different frozen weights. They are loaded one after the other.
  if (std::exchange(job.model.reference, std::nullopt)) {
    Job start = check_evaluation(training, training.adapter, world);
    if (start.inputs.fingerprints.at("eval_data") != job.inputs.fingerprints.at("eval_data")) {
      throw AgreedFailure(ExitCode::kBadInput,
                          fmt::format("the model and its reference model tokenize the {} differently; give "
                                      "the config that the adapter was trained with, or set tokenizer.path",
                                      kind.examples_noun()));
    }
    start.model.adapter = *std::exchange(start.model.reference, std::nullopt);
    log::info("scoring the {} under the reference model, and then under the policy", kind.examples_noun());
    with_engine(start, world,
                [&](Engine& engine, ShardedModel&) { objective->precompute_reference(engine, examples); });
  }
  EvalMetrics metrics;
  with_engine(job, world, [&](Engine& engine, ShardedModel& model) {
    metrics.scores = objective->compute(engine, examples);
    if (!std::isfinite(metrics.scores.loss)) {
      throw AgreedFailure(ExitCode::kFailed,
                          fmt::format("the loss is {}, so the model overflowed {}; try a wider model.dtype",
                                      metrics.scores.loss, dtype_name(job.placement.compute.dtype)));
    }
    judge.judge(job, model, metrics);
  });
  return {kind, metrics, data.size(),
          metrics.scores.counts ? metrics.scores.counts->labels : data.total_labels(),
          job.shape.data.questions.count};
}

}  // namespace peftrun
