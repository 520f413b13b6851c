#include "generate/generate.hpp"

#include <unistd.h>
#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "comm/forwarded_output.hpp"
#include "commands.hpp"
#include "core/console/log.hpp"
#include "core/console/meter.hpp"
#include "core/console/terminal.hpp"
#include "core/process/supervisor_link.hpp"
#include "core/stopwatch.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"
#include "job/generation_job.hpp"

namespace peftrun {
namespace {

// Tabs stay, since code is indented with them.
std::string for_terminal(std::string_view text) {
  const size_t tab = text.find('\t');
  if (tab == std::string_view::npos) return escape_controls(text);
  return escape_controls(text.substr(0, tab)) + '\t' + for_terminal(text.substr(tab + 1));
}

void print_piece(std::string_view piece, bool ends) {
  fmt::print("{}{}", piece, ends ? "\n" : "");
  if (std::fflush(stdout) != 0) throw RunError("cannot write the text to stdout; check where it goes");
}

void print_continuations(const GenerationTask& task, const std::vector<Continuation>& continuations) {
  OrderedJson results = OrderedJson::array();
  for (size_t i = 0; i < continuations.size(); ++i) {
    const Continuation& continuation = continuations[i];
    results.push_back({{"text", continuation.text},
                       {"token_ids", continuation.ids},
                       {"prompt_tokens", task.prompts[i].ids.size()},
                       {"finish_reason", continuation.stopped ? "stop" : "length"}});
  }
  fmt::print("{}\n", OrderedJson{{"results", results}}.dump());
}

void log_sampling(const Sampling& sampling, uint64_t seed) {
  std::string rule = sampling.temperature == 0 ? "decoding greedily"
                                               : fmt::format("sampling with train.seed={} at temperature {}",
                                                             seed, sampling.temperature);
  if (sampling.top_k > 0) rule += fmt::format(", top-k {}", sampling.top_k);
  if (sampling.top_p < 1) rule += fmt::format(", top-p {}", sampling.top_p);
  if (sampling.repetition_penalty != 1)
    rule += fmt::format(", repetition penalty {}", sampling.repetition_penalty);
  log::info("{}", rule);
}

void log_summary(const std::vector<Continuation>& continuations, double seconds, int64_t gathered_bytes) {
  size_t tokens = 0;
  for (const Continuation& continuation : continuations) tokens += continuation.ids.size();
  const auto cut = std::ranges::count(continuations, false, &Continuation::stopped);
  log::info("generated {} tokens in {} ({:.1f} tokens/s){}{}", tokens, format_duration(seconds),
            static_cast<double>(tokens) / seconds,
            gathered_bytes == 0 ? "" : fmt::format(", gathering {} of weights", format_bytes(gathered_bytes)),
            cut == 0 ? "" : fmt::format("; {} of {} reached the length limit", cut, continuations.size()));
}

// Shows either the text as it comes, or the progress.
std::vector<Continuation> generate_showing(const GenerationTask& task, ShardedModel& model, bool text,
                                           World& world) {
  Meter meter;
  double finished = 0;
  // A file or a pipe gets the model's own bytes.
  const bool is_on_terminal = Terminal::behind(STDOUT_FILENO).has_value();
  const TextSink sink = [&](std::string_view piece, bool ends) {
    if (!world.is_root()) return;
    if (text) return print_piece(is_on_terminal ? for_terminal(piece) : std::string(piece), ends);
    finished += ends ? 1 : 0;
    meter.update([&] { return Reading{"generating", finished / static_cast<double>(task.prompts.size())}; });
  };
  return generate(task, model, sink, world);
}

}  // namespace

void run_generate(const GenerateOptions& options, World& world) {
  const auto [job, task] = check_generation(options.request, world);
  ShardedModel model(job.model, job.placement, world);
  model.load();
  model.attach();
  log_sampling(task.config.sampling, task.seed);
  const bool is_forwarded = world.is_root() && world.has_launcher() && !is_supervised();
  if (is_forwarded) wait_for_log_delivery();
  const Stopwatch stopwatch;
  const int64_t gathered_before = model.window().gathered_bytes();
  const std::vector<Continuation> continuations =
      generate_showing(task, model, /*text=*/!options.json, world);
  const double seconds = stopwatch.seconds();
  const int64_t gathered = model.window().gathered_bytes() - gathered_before;
  model.unload();
  if (options.json || !is_forwarded) log_summary(continuations, seconds, gathered);
  if (is_forwarded) wait_for_log_delivery();
  if (world.is_root() && options.json) print_continuations(task, continuations);
}

}  // namespace peftrun
