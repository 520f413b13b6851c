#include "config/sections/output.hpp"

#include "config/sections/sections.hpp"

namespace peftrun::config {

std::vector<Setting> output_settings() {
  using S = OutputConfig;
  const auto in = [](auto member, const auto& type) { return field(&Config::output, member, type); };
  return {
      {"output.dir", "", in(&S::dir, path("a folder")),
       "Unset: `outputs/NAME` for a config called `NAME.yaml`.", Effect::kKeepsResult},
      {"output.save_every", "15m", in(&S::save_every, interval()),
       "How often a checkpoint is saved, besides at the end.", Effect::kKeepsResult},
      {"output.keep", "2", in(&S::keep, integer(1)), "How many of the newest checkpoints are kept.",
       Effect::kKeepsResult},
      {"output.keep_best", "false", in(&S::keep_best, boolean()),
       "Also saves and keeps the checkpoint with the best `train.best_metric`.", Effect::kKeepsResult},
      {"output.final", "last",
       in(&S::final_step, choice<FinalStep>({{"last", FinalStep::kLast}, {"best", FinalStep::kBest}})),
       "Which step becomes the adapter and the merge. `best` implies `keep_best`."},
      {"output.merged", "false", in(&S::merged, boolean()),
       "Also merges the adapter into a plain model, in `merged/`.", Effect::kKeepsResult},
      {"output.log_every", "auto", in(&S::log_every, or_auto(interval())),
       "How often a progress line is logged; `auto` goes from every 2 seconds to once a minute. "
       "`metrics.jsonl` and the trackers get every step.",
       Effect::kKeepsResult},
      {"output.report_to", "[tensorboard]",
       in(&S::report_to,
          list_of("a list of tensorboard, mlflow and wandb",
                  choice<std::string>(
                      {{"tensorboard", "tensorboard"}, {"mlflow", "mlflow"}, {"wandb", "wandb"}}))),
       "The [trackers](tracking.md) that get the metrics; `[]` for none.", Effect::kKeepsResult},
      {"output.project", "", in(&S::project, or_unset(text("a name"))),
       "MLflow's experiment, and W&B's `PROJECT` or `ENTITY/PROJECT`. Unset: their own variables, or else "
       "`peftrun`.",
       Effect::kKeepsResult},
      {"output.run_name", "", in(&S::run_name, or_unset(text("a name"))),
       "The run's name in MLflow and W&B. Unset: the name of `output.dir`.", Effect::kKeepsResult},
  };
}

}  // namespace peftrun::config
