#pragma once

#include "config/fwd.hpp"
#include "data/dataset.hpp"

// For KTO, whose examples are labelled good or bad. Both throw InputError.
namespace peftrun {

// The KL term needs a second example in the step.
void check_room_for_mismatches(const Config& config);

// Warns if one class outweighs the other, or is missing. Refuses examples that all have a weight of 0.
void check_label_balance(const Config& config, const Dataset& train);

}  // namespace peftrun
