#include "data/batching/batch_plan.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "config/sections/train.hpp"
#include "core/error.hpp"
#include "core/random.hpp"

namespace peftrun {
namespace {

// Fisher and Yates. The modulo's bias is below size / 2^64.
void shuffle_by_key(std::vector<int64_t>& order, uint64_t key) {
  for (size_t size = order.size(); size > 1; --size)
    std::swap(order[size - 1], order[derive_key(key, size) % size]);
}

// 1.1 epochs of 50 steps are 55 steps, though the product of the two doubles is slightly more.
int64_t round_up_steps(double steps) { return static_cast<int64_t>(std::ceil(steps * (1 - 1e-14))); }

}  // namespace

BatchPlan::BatchPlan(const Dataset& dataset, const TrainConfig& config, bool shuffle, int64_t steps_per_batch)
    : dataset_(&dataset),
      counts_tokens_(config.batch_tokens.has_value()),
      batch_limit_(config.batch_tokens.value_or(config.batch_size)),
      seed_(config.seed),
      shuffle_(shuffle),
      current_(make_epoch(0, 0)),
      steps_per_batch_(steps_per_batch),
      steps_per_epoch_(current_.steps()),
      steps_(config.max_steps ? *config.max_steps : steps_in(config.epochs) * steps_per_batch) {}

std::vector<int64_t> BatchPlan::examples(int64_t step) const {
  ensure(step >= 0 && step < steps_, "a step lies within the plan");
  step /= steps_per_batch_;
  if (step < current_.first_step || step >= current_.first_step + current_.steps()) current_ = epoch_at(step);
  const int64_t k = step - current_.first_step;
  return {current_.order.begin() + current_.starts[k], current_.order.begin() + current_.starts[k + 1]};
}

BatchPlan::Epoch BatchPlan::make_epoch(int64_t index, int64_t first_step) const {
  ensure(!dataset_->empty(), "a batch plan has examples");
  ensure(batch_limit_ > 0, "a batch has a positive size");

  Epoch epoch{.first_step = first_step, .order = std::vector<int64_t>(dataset_->size())};
  std::iota(epoch.order.begin(), epoch.order.end(), int64_t{0});
  if (shuffle_) shuffle_by_key(epoch.order, derive_key(derive_key(seed_, "shuffle"), index));

  int64_t filled = 0;
  for (int64_t i = 0; i < dataset_->size(); ++i) {
    const int64_t size = counts_tokens_ ? (*dataset_)[epoch.order[i]].tokens() : 1;
    if (i == 0 || filled + size > batch_limit_) {
      epoch.starts.push_back(i);
      filled = 0;
    }
    filled += size;
  }
  epoch.starts.push_back(dataset_->size());
  return epoch;
}

// Whether every epoch has the same number of steps.
bool BatchPlan::epochs_are_alike() const { return !counts_tokens_ || !shuffle_; }

// Where they do not, only an epoch's shuffle tells its length. So that a million epochs need not be shuffled
// to count the steps, the orders come round again after this many.
int64_t BatchPlan::distinct_orders() const {
  return std::max<int64_t>(100, (int64_t{1} << 22) / dataset_->size());
}

int64_t BatchPlan::first_step_of(int64_t index) const {
  const int64_t orders = distinct_orders();
  for (int64_t next = std::ssize(first_steps_) - 1; next < std::min(index, orders); ++next)
    first_steps_.push_back(first_steps_.back() + make_epoch(next, 0).steps());
  return (index < orders ? 0 : index / orders * first_steps_[orders]) + first_steps_[index % orders];
}

BatchPlan::Epoch BatchPlan::epoch_at(int64_t step) const {
  if (epochs_are_alike()) return make_epoch(step / steps_per_epoch_, step - step % steps_per_epoch_);
  while (first_steps_.back() <= step && std::ssize(first_steps_) <= distinct_orders())
    first_step_of(std::ssize(first_steps_));
  const int64_t within = step % first_steps_.back();
  const auto first = std::ranges::upper_bound(first_steps_, within) - 1;
  return make_epoch(first - first_steps_.begin(), step - within + *first);
}

int64_t BatchPlan::steps_in(double epochs) const {
  if (epochs_are_alike()) return round_up_steps(epochs * static_cast<double>(steps_per_epoch_));
  const auto whole = static_cast<int64_t>(epochs);
  const int64_t steps = first_step_of(whole);
  const int64_t last = first_step_of(whole + 1) - steps;
  return steps + round_up_steps(epochs * static_cast<double>(last)) - whole * last;
}

}  // namespace peftrun
