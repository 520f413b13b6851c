#pragma once

#include "ops/attention/attention_kernels.hpp"

namespace peftrun {

// By kernels::Attend. A 16-bit type is widened for each pass, and kept narrow between the two.
Attended attend_on_cpu(const Qkv& inputs, const Sequences& sequences, const AttentionRule& rule);

}  // namespace peftrun
