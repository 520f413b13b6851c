#include "config/dialects/tracker_keys.hpp"

#include <fmt/format.h>

namespace peftrun::config {
namespace {

void translate_report_to(const Value& given, Translation& out) {
  OrderedJson trackers = OrderedJson::array();
  for (const std::string& name : is_off(given.node()) ? std::vector<std::string>() : texts_of(given)) {
    if (is_listed(name, "tensorboard mlflow wandb")) {
      trackers.push_back(name);
    } else if (name == "all") {
      trackers.push_back("tensorboard");
      out.notices.emplace_back("report_to: all is TensorBoard alone; name mlflow or wandb to report to them");
    } else if (name != "none") {
      out.notices.push_back(fmt::format("report_to: peftrun does not report to {}", name));
    }
  }
  out.set("output.report_to", trackers, given);
}

// Empty unless axolotl would send the run to W&B's server.
Entry read_axolotl_wandb(Keys& keys, Translation& out) {
  const Entry project = keys.peek("wandb_project");
  Entry cause = project ? project : keys.take_if_on("use_wandb");
  if (!cause) return std::nullopt;
  if (const std::string mode = keys.text_or("wandb_mode", "online"); mode != "online") {
    out.notices.push_back(
        fmt::format("wandb_mode is {}, so W&B is off; to log offline, set WANDB_MODE=offline and pass "
                    "output.report_to=wandb",
                    mode));
    return std::nullopt;
  }
  keys.take("use_wandb");
  if (project) {
    const std::string entity = keys.text_or("wandb_entity", "");
    out.set("output.project", (entity.empty() ? "" : entity + "/") + keys.text_or("wandb_project", ""),
            *project);
  }
  out.copy("output.run_name", keys.take("wandb_name"));
  return cause;
}

// mlflow_tracking_uri stays unused, since it may hold a password and the settings are saved with the adapter.
Entry read_axolotl_mlflow(Keys& keys, Translation& out) {
  const Entry experiment = keys.peek("mlflow_experiment_name");
  const Entry flag = keys.take_if_on("use_mlflow");
  if (!experiment && !flag) return std::nullopt;
  if (!out.settings.contains("output.project"))
    out.copy("output.project", keys.take("mlflow_experiment_name"));
  if (!out.settings.contains("output.run_name")) out.copy("output.run_name", keys.take("mlflow_run_name"));
  return experiment ? experiment : flag;
}

}  // namespace

void translate_logging(Keys& keys, const RunLength& length, Translation& out) {
  const Entry strategy = keys.peek("logging_strategy");
  if (strategy && strategy->text() == "epoch") {
    out.set("output.log_every", "1epoch", keys.require("logging_strategy"));
  } else if (const Entry steps = keys.peek("logging_steps");
             steps && !is_off(steps->node()) && (!strategy || strategy->text() == "steps")) {
    keys.take("logging_strategy");
    out.set("output.log_every", length.interval(keys.require("logging_steps")), *steps);
  }
  if (const Entry given = keys.take("report_to")) translate_report_to(*given, out);
  out.copy("output.run_name", keys.take("run_name"));
}

void translate_axolotl_trackers(Keys& keys, Translation& out) {
  const Entry wandb = read_axolotl_wandb(keys, out);
  const Entry mlflow = read_axolotl_mlflow(keys, out);
  const Entry tensorboard = keys.take("use_tensorboard");
  OrderedJson trackers = OrderedJson::array();
  if (!tensorboard || !is_off(tensorboard->node())) trackers.push_back("tensorboard");
  if (mlflow) trackers.push_back("mlflow");
  if (wandb) trackers.push_back("wandb");
  if (const Entry& cause = wandb ? wandb : mlflow ? mlflow : tensorboard)
    out.set("output.report_to", trackers, *cause);
}

}  // namespace peftrun::config
