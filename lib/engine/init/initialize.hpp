#pragma once

#include "comm/collectives.hpp"
#include "data/dataset.hpp"
#include "engine/pass.hpp"

namespace peftrun {

// Gives an adapter that was just attached from `spec` the values that its `init` asks for. The model's
// outputs stay as they are, and the values are the same on any number of ranks. A run that resumes needs no
// call. All ranks must call it, in lockstep.
void initialize_adapter(PeftModel& model, const AdapterSpec& spec, const Dataset& data, uint64_t seed,
                        const PassContext& base, Collectives& everyone);

}  // namespace peftrun
