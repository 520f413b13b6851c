#pragma once

#include "adapter/adapted_model.hpp"
#include "adapter/peft/stored_adapter.hpp"

namespace peftrun {

// A sound adapter, which passed check_fit(), as it acts on this model: what it does to one of two tied tables
// is spelled out for both, and a stored copy of an unchanged table is dropped.
AdapterSpec bind_to_model(const StoredAdapter& adapter, const AdaptedModel& model);

// Moves the adapter's frozen tensors into the model, and sizes the vocabulary for it. What is left can be
// trained.
void freeze_base_tensors(AdapterSpec& adapter, AdaptedModel& model);

}  // namespace peftrun
