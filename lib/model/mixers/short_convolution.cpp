#include "model/mixers/short_convolution.hpp"

#include <ATen/TensorOperators.h>

#include "ops/recurrent/gated_convolution.hpp"

namespace peftrun {

ShortConvolution::ShortConvolution(BlockParameters& parameters, const ShortConvolutionConfig& config)
    : config_(config), window_(parameters) {
  const int64_t hidden = config.hidden;
  in_ = parameters.linears({"conv.in_proj"}, hidden, {3 * hidden}, Module::Part::kMixer, {config.has_bias});
  weight_ = parameters.tensor("conv.conv.weight", {hidden, 1, config.taps});
  if (config.has_bias) bias_ = parameters.tensor("conv.conv.bias", {hidden});
  out_ = parameters.linears({"conv.out_proj"}, hidden, {hidden}, Module::Part::kMixer, {config.has_bias});
}

Tensor ShortConvolution::forward(const Tensor& x, const BlockCall& call) const {
  const Tensor y = call.batch.to_tokens(convolve(call.batch.to_places(call.linear(in_, x)), call));
  return call.linear(out_, y);
}

Tensor ShortConvolution::convolve(const Tensor& projected, const BlockCall& call) const {
  const BatchContext& batch = call.batch;
  const ConvolutionFilter filter{
      call.tensor(weight_), config_.has_bias ? call.tensor(bias_).flatten() : Tensor(), /*activates=*/false};
  if (!batch.caches.empty()) {
    const Tensors parts = projected.chunk(3, 1);
    const Tensor windows = window_.slide(batch, parts[0] * parts[2], config_.taps);
    if (batch.is_decoding) return parts[1] * convolve_windows(windows, filter);
  }
  return gated_convolution(projected, filter, batch.sequences, call.compute);
}

void ShortConvolution::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const Cost projected = ledger.linear(parameters[in_], {}, /*is_input_saved=*/false);
  const Cost y = ledger.by_place(config_.hidden);
  const Cost filter = kOnce * kFloat * real((config_.taps + 1) * config_.hidden);
  // The reference multiplies out each token's window, in float32.
  const Cost windows = ledger.uses_references() ? kPlace * filter.fixed : Cost();
  ledger.forward(projected + y * 3 + filter * 3 + windows);
  ledger.save(y * 3 + filter);
  ledger.backward(y * 4 + windows);
  ledger.linear(parameters[out_], ledger.matrix(config_.hidden), /*is_input_saved=*/false);
}

}  // namespace peftrun
