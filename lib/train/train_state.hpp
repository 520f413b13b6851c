#pragma once

#include "engine/sharded_model.hpp"
#include "formats/stored_tensor.hpp"
#include "objective/objective.hpp"
#include "optim/sharded_adamw.hpp"

// The tensors that a run resumes from, whole and under PEFT's names, so they fit any number of ranks:
// "parameter/NAME", AdamW's "mean/NAME" and "square/NAME", a reference model's "reference/NAME", and the
// objective's own. All ranks must call these functions, in lockstep.
namespace peftrun {

// Only the root gets them, on the host. They are valid until the next step.
NamedTensors gather_state(ShardedModel& model, const ShardedAdamW& optimizer, const Objective& objective);

// Only the root's `stored` is read.
void restore_state(const StoredTensors& stored, ShardedModel& model, ShardedAdamW& optimizer);
// What the checkpoint lacks of it stays as it is.
void restore_objective(const StoredTensors& stored, ShardedModel& model, Objective& objective);

}  // namespace peftrun
