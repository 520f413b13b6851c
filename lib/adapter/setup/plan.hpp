#pragma once

#include <vector>

#include "adapter/adapted_model.hpp"
#include "adapter/adapter_spec.hpp"
#include "config/config.hpp"

// From a config to the adapter that it trains. Each throws InputError.
namespace peftrun {

// The checks that need no weights, so can precede their download.
void check_new_adapter(const Config& config, const ModelSpec& model);

// A new adapter on top of `model`, which changes nothing yet.
AdapterSpec plan_new_adapter(const Config& config, const AdaptedModel& model);

// Refuses a setting that the adapter which is continued has otherwise.
void check_continuation(const Config& config, const AdapterSpec& stored, const ModelSpec& model);

// Gives the adapter trainable rows, at the mean of the earlier tokens' rows, for tokens that were added.
// The model's vocabulary must already hold them.
void add_token_rows(AdapterSpec& adapter, const std::vector<int64_t>& new_ids, const AdaptedModel& model,
                    const Config& config);

}  // namespace peftrun
