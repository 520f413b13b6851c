#pragma once

#include "adapter/frozen_model.hpp"
#include "adapter/peft/stored_adapter.hpp"

namespace peftrun {

// A sound adapter, which passed check_fit(), as it acts on this model: what it does to one of two tied
// embeddings is spelled out for both, and a stored copy of an unchanged one is dropped.
AdapterSpec bind_to_model(const StoredAdapter& adapter, const FrozenModel& model);

// Moves the adapter's frozen tensors into the model, and sizes the vocabulary for it. What is left can be
// trained.
void freeze_base_tensors(AdapterSpec& adapter, FrozenModel& model);

}  // namespace peftrun
