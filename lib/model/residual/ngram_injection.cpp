#include "model/residual/ngram_injection.hpp"

#include <ATen/TensorOperators.h>

#include <cmath>

#include "ops/recurrent/convolution.hpp"

namespace peftrun {

NgramInjection::NgramInjection(BlockParameters& parameters, const NgramInjectionConfig& config)
    : config_(config),
      width_(config.streams * config.hidden),
      projections_(parameters.linears({"ple.key_proj", "ple.value_proj"}, config.embedding,
                                      {width_, config.hidden}, Module::Part::kOther)),
      key_norm_(parameters.stream_norm("ple.norm_key", config.streams, config.hidden)),
      query_norm_(parameters.stream_norm("ple.norm_query", config.streams, config.hidden)),
      convolution_norm_(parameters.stream_norm("ple.norm_conv", config.streams, config.hidden)),
      filter_(parameters.tensor("ple.conv1d.weight", {width_, 1, config.taps})),
      window_(parameters) {}

Tensor NgramInjection::forward(const Tensor& x, const BlockCall& call) const {
  const auto [gated, normed] = call.norm(convolution_norm_, gated_values(x, call));
  return gated + call.batch.to_tokens(convolve(call.batch.to_places(normed), call));
}

Tensor NgramInjection::gated_values(const Tensor& x, const BlockCall& call) const {
  constexpr double kLeastAgreement = 1e-6;  // It bounds the root's derivative.
  Tensor rows = call.batch.ngram_rows.select(1, config_.table).contiguous();
  // A linear layer reaches its adapters in the backward pass only through an input that wants a gradient.
  if (wants_gradient()) rows = rows.detach().requires_grad_();
  const Tensors projected = call.linear(projections_, rows).split_with_sizes({width_, config_.hidden}, 1);
  const Tensor products = call.norm(key_norm_, projected[0]).normed * call.norm(query_norm_, x).normed;
  const Tensor agreement =
      products.unflatten(1, {config_.streams, -1}).sum(2, /*keepdim=*/true).to(at::kFloat) /
      std::sqrt(real(config_.hidden));
  const Tensor gates = (agreement.abs().clamp_min(kLeastAgreement).sqrt() * agreement.sign()).sigmoid();
  return (gates.to(x.scalar_type()) * projected[1].contiguous().unsqueeze(1)).flatten(1);
}

// Tokens that lie `dilation` apart are taken as a sequence of their own.
Tensor NgramInjection::convolve(const Tensor& x, const BlockCall& call) const {
  const ConvolutionFilter filter{call.tensor(filter_)};
  const Tensor windows = window_.slide(call.batch, x, reach());
  if (call.batch.is_decoding) return convolve_windows(windows.slice(1, 0, reach(), config_.dilation), filter);

  const std::vector<int32_t>& whole = call.batch.sequences.boundaries;
  std::vector<int32_t> boundaries{0};
  std::vector<int64_t> order;
  std::vector<int64_t> inverse(whole.back());
  for (size_t i = 1; i < whole.size(); ++i) {
    for (int64_t first = whole[i - 1]; first < whole[i] && first < whole[i - 1] + config_.dilation; ++first) {
      for (int64_t place = first; place < whole[i]; place += config_.dilation) {
        inverse[place] = std::ssize(order);
        order.push_back(place);
      }
      boundaries.push_back(static_cast<int32_t>(order.size()));
    }
  }
  return causal_convolution(x.index_select(0, upload(order, x.device())), filter,
                            Sequences::from_boundaries(std::move(boundaries), x.device()), call.compute)
      .index_select(0, upload(inverse, x.device()));
}

void NgramInjection::count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const {
  const Cost streams = ledger.matrix(width_);
  const Cost by_place = ledger.by_place(width_);
  const Cost rows = ledger.matrix(config_.embedding);
  ledger.save(rows);  // Or on the way back, their gradient.
  const Cost projected = ledger.linear(parameters[projections_], rows, /*is_input_saved=*/true);
  ledger.forward(rows + projected + streams * 4);
  ledger.norm_of_new(parameters[key_norm_].front(), streams);
  ledger.norm(parameters[query_norm_].front(), streams);
  ledger.save(streams * 2 + ledger.matrix(config_.hidden));  // The keys, the queries and the value.
  ledger.backward(streams * 3);
  ledger.norm_of_new(parameters[convolution_norm_].front(), streams);
  ledger.forward(streams * 2 + by_place * 4);
  ledger.save(by_place + kOnce * kFloat * real(2 * kConvolutionTaps * width_));
  ledger.backward(by_place * 2);
}

}  // namespace peftrun
