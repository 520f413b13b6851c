#include "engine/init/input_recorder.hpp"

#include <ATen/ops/cat.h>

#include <utility>

namespace peftrun {
namespace {

AdapterInput without_keys(AdapterInput input) {
  input.token_keys = Tensor();
  return input;
}

}  // namespace

void InputRecorder::record(const AdapterInput& input) const {
  if (!records_) return;
  const Tensor observed = input.token_keys.cpu().nonzero().flatten();
  if (observed.numel() > 0) rows_.push_back(input.x.index_select(0, observed.to(input.x.device())));
}

Tensor InputRecorder::take_rows() {
  if (rows_.empty()) return {};
  const Tensor joined = at::cat(std::exchange(rows_, {}));
  return joined.to(at::kFloat);
}

bool InputRecorder::rescales_base(const AdapterInput& input) const {
  return adapter_.rescales_base(without_keys(input));
}

LinearAdapter::Backward InputRecorder::forward(const AdapterInput& input, const Tensor& y) {
  record(input);
  return adapter_.forward(without_keys(input), y);
}

Tensor InputRecorder::reference(const AdapterInput& input, const Tensor& y) const {
  record(input);
  return adapter_.reference(without_keys(input), y);
}

}  // namespace peftrun
