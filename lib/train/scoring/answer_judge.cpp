#include "train/scoring/answer_judge.hpp"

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
    : scorers_(config.eval->max_questions == 0 ? std::vector<ScorerConfig>() : config.eval->scorers, world),
      rewards_(needs_of(config).rewards, world),
      samples_(config.eval->samples),
      world_(world) {
  const std::vector<ScorerConfig>& all = scorers_.configs();
  // Where the objective has rewards, the name is theirs.
  logs_sum_ = !all.empty() && rewards_.configs().empty() && all.front().name != kRewardName &&
              (all.size() > 1 || all.front().weight != 1 || config.train->best_metric == "eval_reward");
}

void AnswerJudge::check(const Job& job) const {
  if (job.data.questions) scorers_.check(*job.data.questions);
  for (const auto& rows : {job.data.train_rows, job.data.eval_rows}) {
    if (rows) rewards_.check(rows->questions);
  }
}

Metrics AnswerJudge::with_sum(Metrics scores) const {
  double sum = 0;
  for (size_t i = 0; i < scores.size(); ++i) sum += scorers_.configs()[i].weight * scores[i].second;
  if (logs_sum_) scores.emplace_back(kRewardName, sum);
  return scores;
}

void AnswerJudge::judge(const Job& job, ShardedModel& model, EvalMetrics& evaluation,
                        const std::function<void()>& between_steps) {
  if (scorers_.configs().empty()) {
    evaluation.samples = evaluation.scores.samples;
    return;
  }
  const std::vector<Question>& questions = *job.data.questions;
  const std::vector<Continuation> answers = generate_answers(*job.generation, model, between_steps, world_);
  const auto count = static_cast<double>(questions.size());
  Metrics means;
  for (const ScorerConfig& scorer : scorers_.configs()) means.emplace_back(scorer.name, 0);
  Meter meter;
  for (size_t i = 0; i < questions.size(); ++i) {
    meter.update([&] { return Reading{"scoring", static_cast<double>(i) / count}; });
    between_steps();
    const Metrics scores = scorers_.score(questions[i], {answers[i].text, answers[i].ids});
    for (size_t k = 0; k < scores.size(); ++k) means[k].second += scores[k].second;
    if (std::cmp_less(i, samples_))
      evaluation.samples.push_back(
          {questions[i].text, answers[i].text, questions[i].answer, with_sum(scores)});
  }
  for (auto& [name, mean] : means) mean /= count;
  evaluation.answer_scores = with_sum(means);
  evaluation.cut_off = std::ranges::count(answers, false, &Continuation::stopped);
}

std::vector<SampleAnswer> AnswerJudge::reward(const Job& job, const PromptRows& rows,
                                              std::span<const int64_t> examples,
                                              std::span<const SampledAnswer> answers) {
  std::vector<SampleAnswer> judged;
  Meter meter;
  for (size_t i = 0; i < answers.size(); ++i) {
    meter.update(
        [&] { return Reading{"scoring", static_cast<double>(i) / static_cast<double>(answers.size())}; });
    if (between_rewards_ && &rows == job.data.eval_rows.get()) between_rewards_();
    const Question& question = rows[examples[i / (answers.size() / examples.size())]];
    const std::span<const int32_t> ids = answers[i].ids;
    const std::string text =
        job.text_of_answer(question.prompt, ids.first(ids.size() - (answers[i].stopped ? 1 : 0)));
    judged.push_back({question.text, text, question.answer, rewards_.score(question, {text, ids})});
  }
  return judged;
}

std::unique_ptr<Objective> AnswerJudge::make_objective(const Job& job, Purpose purpose) {
  const bool trains = purpose == Purpose::kTrain;
  const TrainConfig& train = *job.config.train;
  const PromptRows* const rows = (trains ? job.data.train_rows : job.data.eval_rows).get();
  return objective_kind(train.objective)
      .make(
          {job.config.objectives, trains ? job.data.train : job.data.eval, train.seed, train.batch_size,
           job.stop_tokens,
           [this, &job, rows](auto examples, auto answers) { return reward(job, *rows, examples, answers); },
           job.data.max_length});
}

}  // namespace peftrun
