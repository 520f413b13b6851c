#include "model/mixers/causal_convolution.hpp"

#include <ATen/ops/cat.h>

#include <numeric>

#include "ops/recurrent/convolution.hpp"

namespace peftrun {

CausalConvolution::CausalConvolution(BlockParameters& parameters, ConvolutionConfig config)
    : config_(std::move(config)),
      channels_(std::reduce(config_.channels.begin(), config_.channels.end())),
      window_(parameters) {
  for (size_t i = 0; i < config_.names.size(); ++i) {
    const int64_t channels = config_.channels.at(i);
    weights_.push_back(parameters.tensor(config_.names[i] + ".weight", {channels, 1, config_.taps}));
    if (config_.has_bias) biases_.push_back(parameters.tensor(config_.names[i] + ".bias", {channels}));
  }
}

Tensor CausalConvolution::forward(const Tensor& x, const BlockCall& call) const {
  const auto joined = [&](const std::vector<BlockParameters::Handle>& handles) {
    Tensors parts;
    for (const BlockParameters::Handle handle : handles) parts.push_back(call.tensor(handle).flatten());
    return parts.size() == 1 ? parts.front() : at::cat(parts);
  };
  const ConvolutionFilter filter{joined(weights_).view({channels_, config_.taps}),
                                 config_.has_bias ? joined(biases_) : Tensor(), config_.activates};
  const Tensor windows = window_.slide(call.batch, x, config_.taps);
  return call.batch.is_decoding ? convolve_windows(windows, filter)
                                : causal_convolution(x, filter, call.batch.sequences, call.compute);
}

void CausalConvolution::count_memory(MemoryLedger& ledger, const Cost& ahead, const Cost& back) const {
  const Cost x = ledger.by_place(channels_);
  const Cost filter = kOnce * kFloat * real((kConvolutionTaps + 1) * channels_);
  ledger.forward(ahead + x * 2 + filter * 2);
  ledger.save(x + filter);
  ledger.backward(back + x * 2);
}

}  // namespace peftrun
