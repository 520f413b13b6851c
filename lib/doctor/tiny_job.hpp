#pragma once

#include <string>
#include <vector>

#include "engine/sharded_model.hpp"

namespace peftrun {

// Trains QDoRA with dropout for a few steps on a tiny built-in model, and returns the losses. `overrides` are
// KEY=VALUE settings. All ranks must call it.
std::vector<double> train_tiny_model(const Compute& compute, const std::vector<std::string>& overrides,
                                     World& world, const ShardedModel::Connect& connect_group = connect);

}  // namespace peftrun
