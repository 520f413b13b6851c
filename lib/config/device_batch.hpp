#pragma once

#include "config/config.hpp"

// Other tools give a per-device batch size, and our settings the global batch size.
namespace peftrun {

struct DeviceBatch {
  int64_t examples = 1;  // With gradient accumulation.
  bool packs = false;    // An example is then data.max_length tokens.
  int64_t sharers = 1;   // Devices that work on the same examples.
};

// Makes it the batch of config.batch_ranks ranks, the fewest that it can be, unless the user gave a batch in
// our own terms.
void take_device_batch(const DeviceBatch& batch, Config& config);

// `loaded`, as load_config gives it, with the batch of so many ranks. A batch in our own terms stays. Throws
// InputError if it is too large.
Config with_batch_of(Config loaded, int64_t ranks);

}  // namespace peftrun
