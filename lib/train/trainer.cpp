#include "train/trainer.hpp"

#include <cmath>

#include "config/sections/data.hpp"
#include "config/sections/train.hpp"
#include "core/console/log.hpp"
#include "core/random.hpp"
#include "core/stopwatch.hpp"
#include "device/memory.hpp"
#include "train/schedule.hpp"

namespace peftrun {

Trainer::Trainer(const Job& job, LoadedModel& model)
    : job_(job),
      model_(model),
      plan_(job.data.train, *job.config.train, job.config.data->shuffle),
      optimizer_(model.adapter().blocks(), *job.config.train, model.everyone()),
      reference_scores_(job.data.train),
      loss_scale_(job.compute.dtype == at::kHalf,
                  job.reference ? LossScale::kInitialForDpo : LossScale::kInitial) {}

StepMetrics Trainer::take_step() {
  const int64_t step = step_++;
  const Stopwatch stopwatch;
  const TrainConfig& config = *job_.config.train;
  const std::vector<int64_t> examples = plan_.examples(step);
  const TokenCounts counts = count_tokens(job_.data.train, examples);
  const int64_t gathered_before = model_.window().gathered_bytes();
  const double scale = loss_scale_.value();
  const uint64_t step_key = derive_key(derive_key(config.seed, "dropout"), step);

  const Scores scores =
      model_.engine().backpropagate(job_.data.train, examples, step_key, scale, config.router_aux_loss,
                                    reference_scores_, optimizer_.gradients());
  StepMetrics metrics{.step = step + 1,
                      .loss = scores.loss,
                      .preference = scores.preference,
                      .router_aux_loss = scores.router_aux_loss,
                      .learning_rate = learning_rate_at(config, step, plan_.steps()),
                      .grad_norm = optimizer_.gradient_norm() / scale,
                      .tokens = counts.tokens,
                      .target_tokens = counts.labels};
  if (loss_scale_.is_dynamic()) metrics.loss_scale = scale;
  metrics.skipped = !std::isfinite(metrics.loss) || !std::isfinite(metrics.grad_norm);
  if (metrics.skipped) {
    skip(metrics);
  } else {
    optimizer_.step(metrics.learning_rate, metrics.grad_norm, scale);
    model_.adapter().parameters_changed();
    loss_scale_.after_finite_step();
  }
  synchronize(job_.compute.device);
  metrics.gathered_bytes = model_.window().gathered_bytes() - gathered_before;
  metrics.seconds = stopwatch.seconds();
  return metrics;
}

// Both figures were all-reduced, so every rank is here.
void Trainer::skip(const StepMetrics& metrics) {
  optimizer_.gradients().clear();
  if (loss_scale_.after_overflow()) {
    if (step_ < plan_.steps() || optimizer_.updates() > 0) return;
    throw AgreedFailure(ExitCode::kFailed,
                        "every step overflowed float16, so nothing was learned or saved; set model.dtype to "
                        "bfloat16 or float32");
  }
  throw AgreedFailure(
      ExitCode::kFailed,
      fmt::format("step {}: the loss is {} and the gradient's norm is {}, so training has diverged and this "
                  "step was not saved; lower train.learning_rate{}",
                  metrics.step, metrics.loss, metrics.grad_norm,
                  loss_scale_.is_dynamic() ? ", or set model.dtype to bfloat16 or float32" : ""));
}

Progress Trainer::progress() const {
  return {step_, optimizer_.updates(), dtype_name(job_.compute.dtype), loss_scale_.value(),
          loss_scale_.finite_steps()};
}

NamedTensors Trainer::state() { return gather_state(job_.model.spec, model_, optimizer_, reference_scores_); }

void Trainer::restore(const Progress& progress, const StoredTensors& state) {
  restore_state(state, job_.model.spec, model_, optimizer_);
  step_ = progress.step;
  optimizer_.set_updates(progress.updates);
  if (progress.compute_dtype == dtype_name(job_.compute.dtype)) {
    loss_scale_.restore(progress.loss_scale, progress.finite_steps);
    restore_reference_scores(state, model_.everyone(), job_.compute.device, reference_scores_);
  } else {
    log::warn("the run has computed in {} so far, and model.dtype: auto is {} here", progress.compute_dtype,
              dtype_name(job_.compute.dtype));
  }
}

}  // namespace peftrun
