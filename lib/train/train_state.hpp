#pragma once

#include <map>
#include <string>

#include "formats/stored_tensor.hpp"
#include "train/loaded_model.hpp"
#include "train/sharded_adamw.hpp"

// The tensors that a run continues from, whole and under PEFT's names, so they fit any number of ranks:
// "parameter/NAME", AdamW's "mean/NAME" and "square/NAME", and DPO's "reference/NAME" and "reference_scores".
// All ranks must call these functions, in lockstep.
namespace peftrun {

using NamedTensors = std::map<std::string, Tensor>;

// Only the root gets them, on the host. They are valid until the next step.
NamedTensors gather_state(const ModelSpec& spec, LoadedModel& model, const ShardedAdamW& optimizer,
                          const ReferenceScores& scores);

// Only the root's `stored` is read.
void restore_state(const StoredTensors& stored, const ModelSpec& spec, LoadedModel& model,
                   ShardedAdamW& optimizer);
// A checkpoint need not have them. Scored again among other pairs, one might be rounded differently.
void restore_reference_scores(const StoredTensors& stored, Collectives& everyone, at::Device device,
                              ReferenceScores& scores);

}  // namespace peftrun
