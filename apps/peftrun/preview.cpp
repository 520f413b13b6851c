#include "data/preview.hpp"

#include <unistd.h>

#include "comm/forwarded_output.hpp"
#include "commands.hpp"
#include "config/objectives.hpp"
#include "core/console/log.hpp"
#include "core/console/terminal.hpp"
#include "job/job.hpp"

namespace peftrun {

void run_preview(const Launch& launch, const PreviewOptions& options, World& world) {
  const JobData job = check_data(launch.request(), world);
  if (!world.is_root()) return;
  if (needs_of(launch.config).scores_prompts)
    log::info("the answers are marked; this objective's SFT loss also learns the rest of the chosen side");
  const Tokenizer* tokenizer = job.tokenizer ? &*job.tokenizer : nullptr;
  const std::optional<Terminal> terminal = Terminal::behind(STDOUT_FILENO);
  const bool in_color = terminal && terminal->has_color();
  if (world.has_launcher()) wait_for_log_delivery();
  fmt::print("{}", options.json ? preview_json(job.data, tokenizer, options.rows)
                                : preview_text(job.data, tokenizer, options.rows, in_color));
}

}  // namespace peftrun
