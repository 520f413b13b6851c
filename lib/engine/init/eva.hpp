#pragma once

#include "comm/collectives.hpp"
#include "engine/init/eva_sample.hpp"
#include "engine/pass.hpp"

namespace peftrun {

// EVA (arXiv 2410.07170). A's rows become the principal components of the layer's inputs, and B stays zero.
// The layers' ranks add up as before, but go to the components that explain the largest share of their
// input's variance. Every rank runs the whole sample, so no activations travel, and none depend on the rank
// count.
void initialize_eva(PeftModel& model, const AdapterSpec& spec, const EvaSample& sample,
                    const PassContext& base, Collectives& everyone);

}  // namespace peftrun
