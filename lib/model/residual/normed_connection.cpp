#include "model/residual/normed_connection.hpp"

#include <ATen/TensorOperators.h>

namespace peftrun {

NormedConnection::NormedConnection(BlockParameters& parameters, const NormedConnectionConfig& config,
                                   const std::function<void()>& declare_half)
    : hidden_(config.hidden), scales_(config.scales) {
  if (!config.pre_norm.empty()) pre_norm_ = parameters.norm(config.pre_norm, hidden_);
  declare_half();
  NormStyle style = parameters.norms();
  style.epsilon = config.post_norm_epsilon.value_or(style.epsilon);
  if (!config.post_norm.empty()) post_norm_ = parameters.norm(config.post_norm, hidden_, style);
}

Connection::Reading NormedConnection::read(const PendingSum& residual, const BlockCall& call) const {
  if (!pre_norm_) {
    const Tensor sum = residual.sum();
    return {sum, {sum}};
  }
  const Normalized input = call.norm(*pre_norm_, residual.update, residual.residual);
  return {input.normed, {input.sum}};
}

PendingSum NormedConnection::join(const Tensor& output, const Tensors& carried, const BlockCall& call) const {
  const auto times = [](const Tensor& x, double factor) { return factor == 1 ? x : x * factor; };
  return {times(post_norm_ ? call.norm(*post_norm_, output).normed : output, scales_.branch),
          times(carried.front(), scales_.residual)};
}

void NormedConnection::count_read(const BlockParameters& parameters, bool is_new,
                                  MemoryLedger& ledger) const {
  const Cost hidden = ledger.matrix(hidden_);
  if (pre_norm_) {
    if (is_new) ledger.save(hidden);
    ledger.norm(parameters[*pre_norm_].front(), hidden);
    ledger.hold(hidden);
  }
  if (is_new) ledger.hold(hidden);
}

void NormedConnection::count_join(const BlockParameters& parameters, MemoryLedger& ledger) const {
  if (post_norm_) ledger.norm_of_new(parameters[*post_norm_].front(), ledger.matrix(hidden_));
}

}  // namespace peftrun
