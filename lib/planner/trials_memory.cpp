#include "planner/trials_memory.hpp"

#include <algorithm>

namespace peftrun {
namespace {

void cover(Footprint& most, const Footprint& other) {
  const double host = std::max(most.host, other.host);
  if (other.total() > most.total()) most = other;
  most.host = host;
}

}  // namespace

TrialsMemory::TrialsMemory(std::span<const JobShape> trials, const MemorySettings& settings,
                           const Machine& machine) {
  for (const JobShape& trial : trials) models_.emplace_back(trial, settings, machine);
}

Footprint TrialsMemory::footprint(const MemoryPlan& plan) const {
  Footprint most;
  for (const MemoryModel& model : models_) cover(most, model.footprint(plan));
  return most;
}

Footprint TrialsMemory::footprint_when_full(const MemoryPlan& plan) const {
  Footprint most;
  for (const MemoryModel& model : models_) cover(most, model.footprint_when_full(plan));
  return most;
}

int64_t TrialsMemory::micro_batches(const MemoryPlan& plan) const {
  int64_t most = 0;
  for (const MemoryModel& model : models_) most = std::max(most, model.micro_batches(plan));
  return most;
}

int64_t TrialsMemory::passes(const MemoryPlan& plan) const { return traffic(plan, {0, size()}).passes; }

int64_t TrialsMemory::tokens_per_training_pass(const MemoryPlan& plan) const {
  int64_t least = std::numeric_limits<int64_t>::max();
  for (const MemoryModel& model : models_) least = std::min(least, model.tokens_per_training_pass(plan));
  return least;
}

// One trial computes at a time.
Footprint TrialsMemory::footprint(const MemoryPlan& plan, Wave wave) const {
  std::vector<WaitingTrials> each;
  WaitingTrials all;
  for (size_t i = wave.first; i < wave.end; ++i) all.add(each.emplace_back(models_[i].waiting(plan)));
  Footprint most;
  for (size_t i = wave.first; i < wave.end; ++i) {
    WaitingTrials others = all;
    others.add(each[i - wave.first], -1);
    cover(most, models_[i].footprint(plan, others));
  }
  return most;
}

Traffic TrialsMemory::traffic(const MemoryPlan& plan, Wave wave) const {
  Traffic all;
  double activations = 0;
  MemoryPlan only_inputs = plan;
  only_inputs.offload_weights = false;
  for (size_t i = wave.first; i < wave.end; ++i) {
    const Traffic own = models_[i].traffic(plan);
    const double inputs = models_[i].traffic(only_inputs).offload;
    activations += inputs;
    all = {.passes = std::max(all.passes, own.passes),
           .gathered = std::max(all.gathered, own.gathered),
           .adapter = all.adapter + own.adapter,
           .offload = std::max(all.offload, own.offload - inputs)};
  }
  all.offload += activations;
  return all;
}

}  // namespace peftrun
