#pragma once

#include "adapter/setup/plan.hpp"

// What adapter.init means for a new adapter's shape. engine/init/ gives the values.
namespace peftrun {

// Throws InputError if it cannot initialize such an adapter on these modules.
void check_init(const AdapterRequest& request, const Modules& targets);

// With the LoRA rank that is held and saved, and the alpha that keeps the scale. So all that handles a plain
// LoRA handles these too:
//   PiSSA: [B, -B0] [A; A0] has twice the rank, and its second half is frozen.
//   EVA: a layer has room for the largest rank that it may get. The rest of A and B is zero, so gets no
//   gradient.
AdapterConfig widen_for_init(AdapterConfig adapter);

}  // namespace peftrun
