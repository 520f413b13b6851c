#include "train/answer_judge.hpp"

#include <nlohmann/json.hpp>

#include "config/sections/eval.hpp"
#include "config/sections/train.hpp"
#include "core/console/meter.hpp"
#include "device/memory.hpp"
#include "generate/generate.hpp"

namespace peftrun {
namespace {

std::vector<std::string> generate_answers(const GenerationTask& task, ShardedModel& model, World& world) {
  Meter meter;
  double finished = 0;
  const TextSink sink = [&](std::string_view /*piece*/, bool ends) {
    finished += ends ? 1 : 0;
    meter.update([&] { return Reading{"answering", finished / static_cast<double>(task.prompts.size())}; });
  };
  // The memory plan counts generation and a step apart.
  const at::Device device = model.placement().compute.device;
  release_freed_memory(device);
  std::vector<std::string> texts;
  for (Continuation& continuation : generate(task, model, sink, world))
    texts.push_back(std::move(continuation.text));
  release_freed_memory(device);
  return texts;
}

}  // namespace

AnswerJudge::AnswerJudge(const Config& config, World& world)
    : configs_(config.eval->scorers), samples_(config.eval->samples), world_(world) {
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

std::vector<std::vector<double>> AnswerJudge::score(const std::vector<Question>& questions,
                                                    const std::vector<std::string>& completions) try {
  std::vector<std::vector<double>> scores(questions.size());
  world_.phase("scoring", [&] {
    Meter meter;
    for (size_t i = 0; i < questions.size(); ++i) {
      for (const auto& scorer : scorers_) scores[i].push_back(scorer->score(questions[i], completions[i]));
      meter.update([&] {
        return Reading{"scoring", static_cast<double>(i + 1) / static_cast<double>(questions.size())};
      });
    }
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

void AnswerJudge::judge(const Job& job, ShardedModel& model, EvalMetrics& evaluation) {
  if (configs_.empty()) return;
  const std::vector<Question>& questions = *job.data.questions;
  const std::vector<std::string> completions = generate_answers(*job.generation, model, world_);
  const std::vector<std::vector<double>> scores = score(questions, completions);
  std::vector<double> means(configs_.size());
  for (const std::vector<double>& own : scores)
    std::ranges::transform(means, own, means.begin(), std::plus());
  for (double& mean : means) mean /= static_cast<double>(questions.size());
  evaluation.answer_scores = named(means);
  for (int64_t i = 0; i < std::min(samples_, std::ssize(questions)); ++i)
    evaluation.samples.push_back({questions[i].text, completions[i], questions[i].answer, named(scores[i])});
}

}  // namespace peftrun
