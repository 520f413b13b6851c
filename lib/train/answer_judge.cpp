#include "train/answer_judge.hpp"

#include <nlohmann/json.hpp>

#include "config/sections/eval.hpp"
#include "config/sections/train.hpp"
#include "core/console/meter.hpp"
#include "device/memory.hpp"
#include "generate/generate.hpp"

namespace peftrun {
namespace {

std::vector<Continuation> generate_answers(const GenerationTask& task, ShardedModel& model,
                                           const std::function<void()>& between_steps, World& world) {
  Meter meter;
  double finished = 0;
  const TextSink sink = [&](std::string_view /*piece*/, bool ends) {
    finished += ends ? 1 : 0;
    meter.update([&] { return Reading{"answering", finished / static_cast<double>(task.prompts.size())}; });
    if (!ends) between_steps();
  };
  // The memory plan counts generation and a step apart.
  const at::Device device = model.placement().compute.device;
  release_freed_memory(device);
  std::vector<Continuation> answers = generate(task, model, sink, world);
  release_freed_memory(device);
  return answers;
}

}  // namespace

AnswerJudge::AnswerJudge(const Config& config, World& world)
    : configs_(config.eval->scorers), samples_(config.eval->samples), world_(world) {
  if (config.eval->max_questions == 0) configs_.clear();
  if (configs_.empty()) return;
  logs_reward_ =
      configs_.front().name != kRewardName &&
      (configs_.size() > 1 || configs_.front().weight != 1 || config.train->best_metric == "eval_reward");
  world.phase("check", [&] {
    for (size_t i = 0; world.is_root() && i < configs_.size(); ++i)
      scorers_.push_back(Scorer::make(configs_[i]));
  });
}

void AnswerJudge::check(const Job& job) const {
  if (!job.data.questions) return;
  world_.phase("check", [&] {
    for (const auto& scorer : scorers_) {
      for (const Question& question : *job.data.questions) scorer->check(question);
    }
  });
}

std::vector<double> AnswerJudge::score(const Question& question, const std::string& completion) try {
  std::vector<double> scores;
  world_.phase("scoring", [&] {
    for (const auto& scorer : scorers_) scores.push_back(scorer->score(question, completion));
  });
  return Json::parse(world_.from_root(Json(scores).dump()));
} catch (const AgreedFailure& failure) {
  throw ScorerFailure(ExitCode::kFailed, failure.what());
}

Metrics AnswerJudge::named(const std::vector<double>& scores) const {
  Metrics metrics;
  double reward = 0;
  for (size_t i = 0; i < configs_.size(); ++i) {
    metrics.emplace_back(configs_[i].name, scores[i]);
    reward += configs_[i].weight * scores[i];
  }
  if (logs_reward_) metrics.emplace_back(kRewardName, reward);
  return metrics;
}

void AnswerJudge::judge(const Job& job, ShardedModel& model, EvalMetrics& evaluation,
                        const std::function<void()>& between_steps) {
  if (configs_.empty()) return;
  const std::vector<Question>& questions = *job.data.questions;
  const std::vector<Continuation> answers = generate_answers(*job.generation, model, between_steps, world_);
  const auto count = static_cast<double>(questions.size());
  std::vector<double> means(configs_.size());
  Meter meter;
  for (size_t i = 0; i < questions.size(); ++i) {
    meter.update([&] { return Reading{"scoring", static_cast<double>(i) / count}; });
    between_steps();
    const std::vector<double> scores = score(questions[i], answers[i].text);
    std::ranges::transform(means, scores, means.begin(), std::plus());
    if (std::cmp_less(i, samples_))
      evaluation.samples.push_back({questions[i].text, answers[i].text, questions[i].answer, named(scores)});
  }
  for (double& mean : means) mean /= count;
  evaluation.answer_scores = named(means);
  evaluation.cut_off = std::ranges::count(answers, false, &Continuation::stopped);
}

}  // namespace peftrun
