#pragma once

#include "comm/collectives.hpp"
#include "engine/decoding/sample_request.hpp"
#include "engine/pass.hpp"

namespace peftrun {

// The model's answers, group after group. The ranks share them out, and all get all. Each rank decodes up to
// MemoryPlan::sampled_sequences at once, and starts the next as others end. A prompt goes through the model
// once for the answers that start together, which share its cache. All ranks call `between_passes` often, and
// it may end the work by throwing AgreedFailure.
std::vector<SampledAnswer> sample_answers(const SampleRequest& request, PeftModel& model,
                                          const PassContext& context, Collectives& everyone,
                                          const std::function<void()>& between_passes);

// Answers are exchanged in pieces of about so many floats.
constexpr int64_t kExchangedFloats = int64_t{1} << 18;

}  // namespace peftrun
