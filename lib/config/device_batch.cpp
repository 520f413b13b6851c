#include "config/device_batch.hpp"

#include <algorithm>
#include <limits>

#include "config/load.hpp"
#include "config/sections/data.hpp"
#include "config/sections/train.hpp"
#include "config/values/rows.hpp"
#include "core/error.hpp"

namespace peftrun {

void take_device_batch(const DeviceBatch& batch, Config& config) {
  if (config.origins.contains("train.batch_size") || config.train->batch_tokens) return;
  config.batch_ranks = batch.sharers;
  config.train->batch_size = batch.examples;
  if (!batch.packs) return;
  if (config.data->max_length.value_or(kNoMaxLength) == kNoMaxLength) {
    throw InputError("{}: packing needs a length; give a number, or pass train.batch_tokens too",
                     describe_key(config.origins, "data.max_length"));
  }
  config.train->batch_tokens = batch.examples * *config.data->max_length;
}

Config with_batch_of(Config loaded, int64_t ranks) {
  if (!loaded.batch_ranks) return loaded;
  const int64_t copies = std::max<int64_t>(1, ranks / *loaded.batch_ranks);
  int64_t& batch = loaded.train->batch_tokens ? *loaded.train->batch_tokens : loaded.train->batch_size;
  if (batch > std::numeric_limits<int32_t>::max() / copies)
    throw InputError("a batch of {} on each of {} devices is too large; lower it", batch, copies);
  batch *= copies;
  loaded.batch_ranks = ranks;
  return loaded;
}

}  // namespace peftrun
