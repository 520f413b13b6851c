#include "model/residual/hyper_connection.hpp"

#include <ATen/TensorOperators.h>

#include "ops/activation.hpp"
#include "ops/residual/streams.hpp"

namespace peftrun {

Connection::Make HyperConnection::maker(HyperConnectionConfig config) {
  return
      [config = std::move(config)](BlockParameters& parameters, const std::function<void()>& declare_half) {
        auto connection = std::make_shared<const HyperConnection>(parameters, config);
        declare_half();
        return connection;
      };
}

HyperConnection::HyperConnection(BlockParameters& parameters, HyperConnectionConfig config)
    : config_(std::move(config)),
      width_(config_.streams * config_.hidden),
      norm_(parameters.stream_norm(config_.name + ".hc_norm", config_.streams, config_.hidden)) {
  constexpr Module::Part kPart = Module::Part::kOther;
  const std::string down = config_.name + ".input_mix_weight_down";
  down_ = config_.joins ? parameters.linears({down, config_.name + ".block_inject_weight"}, width_,
                                             {config_.rank, config_.streams}, kPart)
                        : parameters.linears({down}, width_, {config_.rank}, kPart);
  up_ = parameters.linears({config_.name + ".input_mix_weight_up"}, config_.rank, {width_}, kPart);
}

Connection::Reading HyperConnection::read(const PendingSum& residual, const BlockCall& call) const {
  const auto [streams, normed] = call.norm(norm_, residual.update, residual.residual);
  const Tensor down = call.linear(down_, normed) / config_.streams;
  const Tensor low =
      activate(down.slice(1, 0, config_.rank), Activation::kSilu, /*gated=*/false, call.compute);
  const Tensor mixed = mix_streams(normed, call.linear(up_, low), config_.streams, call.compute);
  if (!config_.joins) return {mixed};
  return {mixed, {streams, down.slice(1, config_.rank).to(at::kFloat).sigmoid() * 2}};
}

PendingSum HyperConnection::join(const Tensor& output, const Tensors& carried, const BlockCall& call) const {
  return {add_to_streams(carried[0], output, carried[1], call.compute)};
}

Flops HyperConnection::flops() const {
  return {Flops::kPerFrozenWeight * width_ * (2 * config_.rank + config_.streams)};
}

void HyperConnection::count_read(const BlockParameters& parameters, bool is_new, MemoryLedger& ledger) const {
  const Cost streams = ledger.matrix(width_);
  const Cost hidden = ledger.matrix(config_.hidden);
  if (is_new) {
    ledger.save(streams);
    ledger.hold(streams);
  }
  ledger.norm(parameters[norm_].front(), streams);
  const Cost low = ledger.linear(parameters[down_], streams, /*is_input_saved=*/true);
  ledger.save(low + kToken * kFloat * real(3 * config_.streams));  // With the norms' scales, and the weights.
  ledger.linear(parameters[up_], streams + low * 2, /*is_input_saved=*/false, /*is_output_saved=*/true);
  ledger.forward(streams * 2 + low * 2 + hidden);
  ledger.save(streams * 2);  // The normed streams, and their gates.
  ledger.backward(streams * 2 + hidden);
  ledger.hold(hidden);
}

void HyperConnection::count_join(const BlockParameters& /*parameters*/, MemoryLedger& ledger) const {
  const Cost hidden = ledger.matrix(config_.hidden);
  ledger.forward(ledger.matrix(width_) + hidden);
  ledger.save(hidden);
  ledger.backward(hidden);
}

}  // namespace peftrun
