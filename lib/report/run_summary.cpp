#include "report/run_summary.hpp"

#include "config/sections/output.hpp"
#include "config/sections/train.hpp"
#include "core/markup.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"
#include "device/gpu.hpp"
#include "device/memory.hpp"
#include "objective/objective.hpp"
#include "report/figures.hpp"
#include "report/model_card.hpp"
#include "run/checkpoint_folders.hpp"
#include "run/file_names.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {
namespace {

// Without a template, a prompt must be written just as the data's were. This is a held-out one if there is
// any.
std::optional<std::string> prompt_from_data(const RunInfo& info, const Datasets& data) {
  constexpr size_t kLongest = 200;
  if (info.inputs.rows.chat_template.value_or(false) ||
      !fs::exists(fs::path(info.config.output->dir) / "tokenizer.json"))
    return std::nullopt;
  const Example example = (data.eval.empty() ? data.train : data.eval)[0].sequences().front();
  size_t length = 1;
  while (length < example.labels.size() && example.labels[length] == kIgnoreLabel) ++length;
  if (length == 1 || length > kLongest) return std::nullopt;
  const std::string prompt = Tokenizer::load(info.config.output->dir, info.inputs.weights_folder)
                                 .decode(example.input_ids.first(length), /*skip_special_tokens=*/true);
  const bool is_usable = !prompt.empty() && prompt.size() <= kLongest && !prompt.starts_with('-');
  return is_usable ? std::optional(prompt) : std::nullopt;
}

// Where the best step's weights are, or how to get them.
std::string way_to(const RunInfo& info, int64_t step, const std::string& metric) {
  const fs::path checkpoint = CheckpointFolders(info.config.output->dir).folder(step);
  if (fs::exists(checkpoint))
    return fmt::format("Its checkpoint, {}, loads as an adapter.", escape_controls(checkpoint.string()));
  return fmt::format("To get that step's adapter, train again with output.final=best{} --overwrite.",
                     metric == info.config.train->best_metric ? "" : " train.best_metric=" + metric);
}

std::string held_out_summary(const RunInfo& info, const History& history, const EvalMetrics& after) {
  const EvalMetrics& before = history.evaluations.front();
  const auto figures = objective_kind(info.config.train->objective).figures;
  const Figure first = figures(before.scores).front();
  const std::string last = format_value(figures(after.scores).front());
  std::string text = objective_info(info.config.train->objective).loss_shows_progress()
                         ? fmt::format("Held-out loss: {:.4f} -> {:.4f} ({} -> {}).\n", before.scores.loss,
                                       after.scores.loss, format_figure(first), last)
                         : fmt::format("Held-out {}: {} -> {}.\n", first.name, format_value(first), last);
  for (const auto& [name, value] : after.answer_scores) {
    const double start = before["eval_" + name];
    text += fmt::format("Held-out {}: {}{:.3f}.\n", name,
                        std::isnan(start) ? "" : fmt::format("{:.3f} -> ", start), value);
  }
  return text + advice_on_steps(info, history, after);
}

}  // namespace

std::string advice_on_steps(const RunInfo& info, const History& history, const EvalMetrics& saved) {
  constexpr double kClearRise = 1.02;
  const std::string& metric = info.config.train->best_metric;
  const EvalMetrics* const best = history.best(metric);
  const bool goes_by_loss = objective_info(info.config.train->objective).loss_shows_progress();
  const EvalMetrics* const lowest = goes_by_loss ? history.best("eval_loss") : nullptr;
  std::string text;
  if (best != nullptr && metric != "eval_loss" && is_better(metric, (*best)[metric], saved[metric])) {
    text = fmt::format("Step {} was best, with {} {:.4f}. {}\n", best->step, metric, (*best)[metric],
                       way_to(info, best->step, metric));
  } else if (lowest != nullptr && lowest->step < saved.step &&
             saved.scores.loss > kClearRise * lowest->scores.loss) {
    text = fmt::format("The held-out loss has risen since step {}, which was best at {:.4f}. {}\n",
                       lowest->step, lowest->scores.loss, way_to(info, lowest->step, "eval_loss"));
  }
  const auto ties = [&](const EvalMetrics& other) { return other[metric] == saved[metric]; };
  if (metric != "eval_loss" && std::ranges::all_of(history.evaluations, ties))
    text += fmt::format("{} never changed, so it tells no step from another; look at the answers.\n", metric);
  if (goes_by_loss && saved.scores.loss > kClearRise * history.evaluations.front().scores.loss)
    text +=
        "The held-out loss is higher than before training; try a lower train.learning_rate, or fewer "
        "epochs.\n";
  return text;
}

std::string run_summary(const RunInfo& info, const RunResult& result, at::Device device) {
  const auto& [history, planned_steps, final_step] = result;
  const TrainConfig& train = *info.config.train;
  std::string text = fmt::format(
      "Trained {} step{} on {} tokens in {} ({:.0f} tokens/s); rank 0 held at most {}.\n",
      history.steps.size(), history.steps.size() == 1 ? "" : "s", history.tokens(),
      format_duration(history.seconds()), static_cast<double>(history.tokens()) / history.seconds(),
      format_bytes(peak_memory(device)));
  const ObjectiveInfo& objective = objective_info(train.objective);
  const auto progress = [&](const StepMetrics& step) {
    return objective.loss_shows_progress() ? step.scores.loss : step.scores[objective.progress_name()];
  };
  text += fmt::format("Training {}: {:.4f} -> {:.4f}.\n", objective.progress_name(),
                      progress(history.steps.front()), progress(history.steps.back()));
  if (std::ssize(history.steps) < planned_steps) {
    text += fmt::format("Stopped early, at step {} of {}: {} did not improve in {} evaluation{}.\n",
                        history.steps.size(), planned_steps, train.best_metric,
                        train.early_stopping.value_or(0), train.early_stopping == 1 ? "" : "s");
  }
  if (info.config.output->final_step == FinalStep::kBest) {
    const EvalMetrics* const best = history.best(train.best_metric);
    text += fmt::format("Saved step {}, the best by {}{}.\n", final_step, train.best_metric,
                        best != nullptr && best->step != final_step ? " that still has a checkpoint" : "");
  }
  if (const EvalMetrics* saved = history.evaluation_at(final_step))
    text += held_out_summary(info, history, *saved);
  return text + fmt::format("The adapter is in {}.\n", escape_controls(info.config.output->dir));
}

std::string next_commands(const RunInfo& info, const Datasets& data, const Placement& placement) {
  const fs::path folder = info.config.output->dir;
  const std::string adapter = shell_path(folder.string());
  std::string text = "\nNext:\n";
  if (info.inputs.tokenizer_files.contains("tokenizer.json")) {
    // A base that was spread over several GPUs may not fit on one.
    const size_t ranks = placement.compute.device.is_cuda() ? placement.shard_group.ranks.size() : 1;
    const size_t host_gpus = ranks > 1 ? survey_gpus().visible.size() : 1;
    text += fmt::format("  {}{}{}\n", ranks > host_gpus ? fmt::format("mpirun -n {} ", ranks) : "",
                        generate_command(info, folder, prompt_from_data(info, data)),
                        ranks > 1 && ranks <= host_gpus ? fmt::format(" --ranks {}", ranks) : "");
  }
  // Beside the run's folder, where no later run removes it.
  const fs::path merged = (folder / "").lexically_normal().parent_path().concat("-merged");
  if (!info.config.output->merged && !fs::exists(merged))
    text += fmt::format("  peftrun merge {} --output {}\n", adapter, shell_path(merged.string()));
  if (fs::exists(folder / kEventsFolder))
    text += fmt::format("  tensorboard --logdir {}\n", shell_path((folder / kEventsFolder).string()));
  return text;
}

}  // namespace peftrun
