#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "config/values/schedule.hpp"

namespace peftrun {

// train.router_aux_loss holds this for `auto`, until the model's config is read.
constexpr double kModelsRouterLoss = -1;

struct TrainConfig {
  std::string objective;
  int64_t batch_size{};  // Not used when batch_tokens is set.
  std::optional<int64_t> batch_tokens;
  std::optional<int64_t> micro_batch_tokens;
  std::optional<bool> gradient_checkpointing;
  double epochs{};
  std::optional<int64_t> max_steps;
  double learning_rate{};  // With `auto` resolved.
  Schedule schedule{};
  double min_rate_ratio{};
  Warmup warmup;
  std::optional<int64_t> max_warmup_steps;
  double weight_decay{};
  std::array<double, 2> adam_betas{};
  double adam_epsilon{};
  double max_grad_norm{};  // 0 turns clipping off.
  double loraplus_ratio{};
  double neftune_alpha{};
  double router_aux_loss{};
  std::optional<Interval> eval_every;
  std::optional<int64_t> early_stopping;
  std::string best_metric;  // As metrics.jsonl names it.
  uint64_t seed{};
};

}  // namespace peftrun
