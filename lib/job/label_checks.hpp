#pragma once

#include "config/fwd.hpp"
#include "data/dataset.hpp"

// For KTO, whose examples are labelled good or bad. All throw InputError.
namespace peftrun {

// The KL term needs a second example in the step.
void check_room_for_mismatches(const Config& config);

// The same for steps of train.batch_tokens, and refuses a train.best_metric that the held-out classes cannot
// give.
void check_labelled_data(const Config& config, const Dataset& train, const Dataset& eval);

// Warns if one class outweighs the other, or is missing. Refuses examples that all have a weight of 0.
void check_label_balance(const Config& config, const Dataset& train);

}  // namespace peftrun
