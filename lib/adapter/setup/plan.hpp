#pragma once

#include <vector>

#include "adapter/adapter_spec.hpp"
#include "adapter/frozen_model.hpp"
#include "config/fwd.hpp"
#include "config/origins.hpp"

// From a config to the adapter that it trains. Each throws InputError.
namespace peftrun {

// The adapter section of a config, and the little else that this needs of it. The config must outlive it.
struct AdapterRequest {
  const AdapterConfig& adapter;
  const Origins& origins;
  uint64_t seed;
  bool uses_loraplus;
};

// The checks that need no weights, so can precede their download.
void check_new_adapter(const AdapterRequest& request, const ModelSpec& model);

// A new adapter on top of `model`, which changes nothing yet.
AdapterSpec plan_new_adapter(const AdapterRequest& request, const FrozenModel& model);

// Refuses a setting that the adapter which is trained further has otherwise.
void check_init_from(const AdapterRequest& request, const AdapterSpec& stored, const ModelSpec& model);

// Gives the adapter trainable rows, at the mean of the earlier tokens' rows, for tokens that were added.
// The model's vocabulary must already hold them.
void add_token_rows(AdapterSpec& adapter, const std::vector<int64_t>& new_ids, const FrozenModel& model,
                    const Origins& origins);

}  // namespace peftrun
