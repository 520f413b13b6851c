#include <cmath>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "config/sections/adapter.hpp"
#include "core/console/log.hpp"
#include "core/json.hpp"
#include "train/dpo_loss.hpp"
#include "train/loaded_model.hpp"

namespace peftrun {
namespace {

Scores evaluate(Engine engine, const Dataset& data) {
  ReferenceScores unused(data);
  return engine.evaluate(data, unused);
}

Tensor score_pairs(Engine engine, const Dataset& pairs) { return engine.score_pairs(pairs); }

template <typename Result>
Result measure(const Job& job, Result (*score)(Engine, const Dataset&), World& world) {
  LoadedModel model(job, world);
  model.load();
  model.attach();
  Result result = world.lockstep("evaluate", [&] { return score(model.engine(), job.data.eval); });
  model.unload();
  return result;
}

// A saved adapter holds the ones that it was trained on top of, so it and its reference may need different
// frozen weights. They are loaded one after the other.
Scores measure_preferences(const Config& config, Job& job, World& world) {
  Job start = check_job(config, Purpose::kEvaluate, config.adapter->init_from, world);
  if (start.fingerprints.at("eval_data") != job.fingerprints.at("eval_data")) {
    throw AgreedFailure(
        ExitCode::kBadInput,
        "the model and its reference tokenize the pairs differently; give the config that the "
        "adapter was trained with, or set tokenizer.path");
  }
  start.adapter = *std::exchange(start.reference, std::nullopt);
  job.reference.reset();
  log::info("scoring the pairs under the reference, and then under the model");
  const Tensor reference = measure(start, score_pairs, world);
  const Tensor policy = measure(job, score_pairs, world);

  const Dataset& pairs = job.data.eval;
  std::vector<double> lengths;
  for (int64_t i = 0; i < pairs.size(); ++i) {
    for (const Example& side : pairs[i].sequences())
      lengths.push_back(static_cast<double>(side.trained_tokens()));
  }
  return dpo_scores(dpo_terms(config.objectives.get<DpoConfig>(), policy, reference,
                              upload(lengths, at::kCPU).view({-1, 2}))
                        .sums,
                    pairs.size());
}

void print_json(const Scores& scores, const Dataset& data) {
  OrderedJson result{
      {"loss", scores.loss}, {"examples", data.size()}, {"target_tokens", data.total_labels()}};
  if (scores.preference) {
    for (const PreferenceField& field : kPreferenceFields)
      result[field.name] = (*scores.preference).*field.member;
  }
  fmt::print("{}\n", result.dump());
}

void print_text(const Scores& scores, const Dataset& data) {
  if (const std::optional<PreferenceScores>& pairs = scores.preference) {
    fmt::print(
        "Loss {:.4f} over {} pairs. Reward accuracy {:.3f}; mean rewards {:.4f} chosen, {:.4f} rejected.\n",
        scores.loss, data.size(), pairs->reward_accuracy, pairs->reward_chosen, pairs->reward_rejected);
  } else {
    fmt::print("Loss {:.4f} (perplexity {:.2f}) over {} targets in {} examples.\n", scores.loss,
               std::exp(scores.loss), data.total_labels(), data.size());
  }
}

}  // namespace

void run_eval(const Config& config, const EvalOptions& options, World& world) {
  Job job = check_job(config, Purpose::kEvaluate, options.adapter, world);
  const Scores scores =
      job.reference ? measure_preferences(config, job, world) : measure(job, evaluate, world);
  if (!std::isfinite(scores.loss)) {
    throw AgreedFailure(ExitCode::kFailed,
                        fmt::format("the loss is {}, so the model overflowed {}; try a wider model.dtype",
                                    scores.loss, dtype_name(job.compute.dtype)));
  }
  if (world.is_root()) (options.json ? print_json : print_text)(scores, job.data.eval);
}

}  // namespace peftrun
