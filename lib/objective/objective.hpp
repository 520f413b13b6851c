#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>

#include "config/objectives.hpp"
#include "config/section.hpp"
#include "engine/engine.hpp"
#include "objective/scores.hpp"

namespace peftrun {

using NamedTensors = std::map<std::string, Tensor>;

// A loss over the examples of one data set. Every rank makes one, and the same calls.
class Objective {
 public:
  virtual ~Objective() = default;

  // In two parts, so that a sweep can run the work of all its trials together.
  struct Task {
    Engine::Work work;
    std::function<Scores()> finish;  // Once the engine has run that. All ranks get the same result.
  };

  // The engine and the examples must outlive the task.
  virtual Task prepare(Engine& engine, std::span<const int64_t> examples) = 0;
  // Runs the examples through the engine, which backpropagates if it is training.
  Scores compute(Engine& engine, std::span<const int64_t> examples);

  // For when the reference model cannot be loaded beside the policy: `reference` runs it in the policy's
  // place, and compute() must then do without it.
  virtual void precompute_reference(Engine& /*reference*/, std::span<const int64_t> /*examples*/) {}

  // What a checkpoint keeps of it: host tensors, the same on all ranks. Resuming writes into them.
  virtual NamedTensors state() const { return {}; }
};

// Has Needs::rewards judge the answers to some examples, of which each has equally many. All ranks must call
// it, and get the same: each answer's text, and its scores.
using RewardFunction = std::function<std::vector<SampleAnswer>(std::span<const int64_t> examples,
                                                               std::span<const SampledAnswer> answers)>;

// What an objective is made from.
struct ObjectiveInputs {
  const ObjectiveSections& sections;
  const Dataset& dataset;  // It must outlive the objective.
  uint64_t seed = 0;
  int64_t batch_size = 0;
  // These two are set where its Needs ask for them.
  std::set<int32_t> stop_tokens;
  RewardFunction rewards;
  int64_t max_length = kNoMaxLength;  // Of a sequence that it puts together itself.
};

// objectives/NAME.cpp returns it from NAME(), beside config/objectives/NAME.cpp; docs/extending.md shows how.
struct ObjectiveKind {
  const ObjectiveInfo* info = nullptr;  // Found by that name.
  double initial_loss_scale = 16384;    // In float16.

  std::unique_ptr<Objective> (*make)(const ObjectiveInputs& inputs) = nullptr;
  // What people judge a result by beside its loss, the most telling first. There is at least one.
  std::vector<Figure> (*figures)(const Scores& scores) = nullptr;
  // Its metrics under TRL's names, for TensorBoard. Null if it has none.
  Metrics (*tracked)(const Scores& scores) = nullptr;

  // "pairs", "prompts" or "examples".
  const char* examples_noun() const;
};

// `name` is a valid train.objective.
const ObjectiveKind& objective_kind(std::string_view name);

// The indices of the whole data set.
std::vector<int64_t> every_example(const Dataset& dataset);

}  // namespace peftrun
