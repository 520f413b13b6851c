#include "config/objectives/distill.hpp"

#include <ATen/ops/zeros.h>

#include <cmath>

#include "objective/answered_prompts.hpp"
#include "objective/objective.hpp"

namespace peftrun::objectives {
namespace {

// A step's examples: some as they are given, and the others with an answer that the student has sampled.
struct DistillBatch {
  Dataset dataset;
  std::vector<int64_t> examples;
  std::vector<SampledAnswer> answers;
};

void add_answer_metrics(const std::vector<SampledAnswer>& answers, Scores& scores) {
  if (answers.empty()) return;
  double tokens = 0;
  double cut_off = 0;
  for (const SampledAnswer& answer : answers) {
    tokens += static_cast<double>(answer.ids.size());
    cut_off += answer.stopped ? 0 : 1;
    if (std::isnan(answer.entropy)) scores.loss = NAN;  // The student has overflowed.
  }
  const auto count = static_cast<double>(answers.size());
  scores.metrics.insert(scores.metrics.end(),
                        {{"answer_tokens", tokens / count}, {"cut_off_share", cut_off / count}});
}

// The divergence from the teacher, as the mean over all labels of the examples together.
class Distill final : public Objective {
 public:
  explicit Distill(const ObjectiveInputs& inputs)
      : config_(inputs.sections.get<DistillConfig>()),
        dataset_(inputs.dataset),
        seed_(inputs.seed),
        stop_tokens_(inputs.stop_tokens) {}

  Task prepare(Engine& engine, std::span<const int64_t> examples) override {
    const bool is_mixed = engine.step() && config_.on_policy > 0 && config_.on_policy < 1;
    const bool samples = is_mixed || config_.on_policy == 1;
    const auto batch =
        std::make_shared<DistillBatch>(samples ? with_answers(engine, examples) : DistillBatch());
    const Dataset& dataset = samples ? batch->dataset : dataset_;
    if (samples) examples = batch->examples;
    const TokenCounts counts = count_tokens(dataset, examples);
    const auto labels = static_cast<double>(counts.labels);
    const Tensor sums = at::zeros({2}, at::TensorOptions(engine.device()).dtype(at::kDouble));
    const auto finish = [&engine, batch, is_mixed, counts, labels, sums] {
      engine.all_reduce(sums);
      const Tensor means = sums.cpu().div(labels);
      Scores scores{means[0].item<double>(), {{"entropy", means[1].item<double>()}}, counts};
      add_answer_metrics(batch->answers, scores);
      if (is_mixed)
        scores.metrics.emplace_back("sampled_share", static_cast<double>(batch->answers.size()) /
                                                         static_cast<double>(batch->examples.size()));
      return scores;
    };
    return {{{.dataset = dataset,
              .examples = examples,
              .normalizer = labels,
              .temperature = config_.temperature,
              .divergence = Engine::Divergence{config_.beta, sums}}},
            finish};
  }

 private:
  DistillBatch with_answers(Engine& engine, std::span<const int64_t> examples) const {
    DistillBatch batch;
    SampleRequest request{
        .max_tokens = config_.max_tokens,
        .rule = {config_.sampling_temperature.value_or(config_.temperature), config_.top_k, config_.top_p},
        .stop_tokens = stop_tokens_};
    for (int64_t slot = 0; slot < std::ssize(examples); ++slot) {
      const Example example = dataset_[examples[slot]];
      const uint64_t key = sampling_key(seed_, engine.step(), slot);
      if (uniform_draw(derive_key(key, "on_policy")) >= config_.on_policy) {
        batch.dataset.add(example);
        continue;
      }
      const auto [begin, end] = last_labelled_run(example.labels);
      request.groups.push_back({end == 0 ? example.input_ids : example.input_ids.first(begin), key});
    }
    if (!request.groups.empty()) batch.answers = engine.sample(request);
    for (size_t i = 0; i < batch.answers.size(); ++i)
      add_answered(batch.dataset, request.groups[i].prompt, batch.answers[i].ids);
    batch.examples = every_example(batch.dataset);
    return batch;
  }

  DistillConfig config_;
  const Dataset& dataset_;
  uint64_t seed_;
  std::set<int32_t> stop_tokens_;
};

std::vector<Figure> distill_figures(const Scores& scores) {
  std::vector<Figure> figures{{"entropy", scores["entropy"], 3}};
  if (!std::isnan(scores["answer_tokens"]))
    figures.insert(figures.end(),
                   {{"answer tokens", scores["answer_tokens"], 1}, {"cut off", scores["cut_off_share"], 3}});
  return figures;
}

Metrics distill_tracked(const Scores& scores) {
  Metrics tracked = scores.metrics;
  for (auto& [name, value] : tracked) {
    if (name == "answer_tokens") name = "completions/mean_length";
    if (name == "cut_off_share") name = "completions/clipped_ratio";
  }
  return tracked;
}

}  // namespace

ObjectiveKind distill() {
  return {.make = [](const ObjectiveInputs& inputs) -> std::unique_ptr<Objective> {
            return std::make_unique<Distill>(inputs);
          },
          .figures = distill_figures,
          .tracked = distill_tracked};
}

}  // namespace peftrun::objectives
