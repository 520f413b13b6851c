#pragma once

#include "device/compute.hpp"

// A residual of several streams, which lie side by side: [tokens, streams * hidden].
namespace peftrun {

// The mean over the streams of sigmoid(gates) * x, [tokens, hidden]. The gates are like x.
Tensor mix_streams(const Tensor& x, const Tensor& gates, int64_t streams, const Compute& compute);

// Adds `update`, [tokens, hidden], to each stream of x, times its float32 weight, [tokens, streams].
Tensor add_to_streams(const Tensor& x, const Tensor& update, const Tensor& weights, const Compute& compute);

}  // namespace peftrun
