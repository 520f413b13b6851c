#include "train_summary.hpp"

#include <cmath>

#include "config/sections/output.hpp"
#include "core/markup.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"
#include "device/memory.hpp"
#include "train/model_card.hpp"
#include "train/output_folder.hpp"

namespace peftrun {
namespace {

// Without a template, a prompt must be written just as the data's were. This is a held-out one if there is
// any.
std::optional<std::string> prompt_from_data(const Job& job) {
  constexpr size_t kLongest = 200;
  if (job.rows.chat_template.value_or(false) ||
      !fs::exists(fs::path(job.config.output->dir) / "tokenizer.json"))
    return std::nullopt;
  const Example row = (job.data.eval.empty() ? job.data.train : job.data.eval)[0].sequences().front();
  size_t length = 1;
  while (length < row.labels.size() && row.labels[length] == kIgnoreLabel) ++length;
  if (length == 1 || length > kLongest) return std::nullopt;
  const std::string prompt = Tokenizer::load(job.config.output->dir, job.weights_folder)
                                 .decode(row.input_ids.first(length), /*skip_special_tokens=*/true);
  const bool is_usable = !prompt.empty() && prompt.size() <= kLongest && !prompt.starts_with('-');
  return is_usable ? std::optional(prompt) : std::nullopt;
}

}  // namespace

std::string run_summary(const Job& job, const History& history) {
  std::string text = fmt::format(
      "Trained {} step{} on {} tokens in {} ({:.0f} tokens/s); rank 0 held at most {}.\n",
      history.steps.size(), history.steps.size() == 1 ? "" : "s", history.tokens(),
      format_duration(history.seconds()), static_cast<double>(history.tokens()) / history.seconds(),
      format_bytes(peak_memory(job.compute.device)));
  text += fmt::format("Training loss: {:.4f} -> {:.4f}.\n", history.steps.front().loss,
                      history.steps.back().loss);
  if (!history.evaluations.empty()) {
    const double before = history.evaluations.front().loss;
    const double after = history.evaluations.back().loss;
    const std::optional<PreferenceScores>& scores = history.evaluations.back().preference;
    text +=
        fmt::format("Held-out loss: {:.4f} -> {:.4f} ({}).\n", before, after,
                    scores ? fmt::format("reward accuracy {:.3f}", scores->reward_accuracy)
                           : fmt::format("perplexity {:.2f} -> {:.2f}", std::exp(before), std::exp(after)));
  }
  return text + fmt::format("The adapter is in {}.\n", escape_controls(job.config.output->dir));
}

std::string next_commands(const Job& job) {
  const fs::path folder = job.config.output->dir;
  const std::string adapter = shell_path(folder.string());
  std::string text = "\nNext:\n";
  if (job.tokenizer_files.contains("tokenizer.json")) {
    // A base that was spread over several GPUs may not fit on one.
    const size_t ranks = job.compute.device.is_cuda() ? job.shard_group.ranks.size() : 1;
    text += fmt::format("  {}{}\n", ranks > 1 ? fmt::format("mpirun -n {} ", ranks) : "",
                        generate_command(job, folder, prompt_from_data(job)));
  }
  // Beside the run's folder, where no later run removes it.
  const fs::path merged = (folder / "").lexically_normal().parent_path().concat("-merged");
  if (!job.config.output->merged && !fs::exists(merged))
    text += fmt::format("  peftrun merge {} --output {}\n", adapter, shell_path(merged.string()));
  if (fs::exists(folder / kEventsFolder))
    text += fmt::format("  tensorboard --logdir {}\n", shell_path((folder / kEventsFolder).string()));
  return text;
}

}  // namespace peftrun
