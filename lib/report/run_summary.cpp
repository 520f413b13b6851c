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

}  // namespace

std::string run_summary(const RunInfo& info, const History& history, at::Device device) {
  std::string text = fmt::format(
      "Trained {} step{} on {} tokens in {} ({:.0f} tokens/s); rank 0 held at most {}.\n",
      history.steps.size(), history.steps.size() == 1 ? "" : "s", history.tokens(),
      format_duration(history.seconds()), static_cast<double>(history.tokens()) / history.seconds(),
      format_bytes(peak_memory(device)));
  text += fmt::format("Training loss: {:.4f} -> {:.4f}.\n", history.steps.front().scores.loss,
                      history.steps.back().scores.loss);
  if (!history.evaluations.empty()) {
    const Scores& before = history.evaluations.front().scores;
    const Scores& after = history.evaluations.back().scores;
    const auto figures = objective_kind(info.config.train->objective).figures;
    text += fmt::format("Held-out loss: {:.4f} -> {:.4f} ({} -> {}).\n", before.loss, after.loss,
                        format_figure(figures(before).front()), format_value(figures(after).front()));
  }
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
