#include "ops/autograd.hpp"

#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

namespace peftrun {
namespace {

struct HeldBackward : torch::CustomClassHolder {
  explicit HeldBackward(Backward backward) : run(std::move(backward)) {}
  Backward run;
};

Tensors detached(const Tensors& tensors) {
  Tensors result;
  for (const Tensor& tensor : tensors)
    result.push_back(tensor.defined() ? tensor.detach().contiguous() : tensor);
  return result;
}

struct ClosureNode : torch::autograd::Function<ClosureNode> {
  // The outputs are fresh handles. If the closure held the very tensors that point at this node, none would
  // be freed.
  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList /*inputs*/,
                         Differentiable* computed) {
    context->set_materialize_grads(false);
    context->saved_data["backward"] =
        c10::IValue::make_capsule(c10::make_intrusive<HeldBackward>(std::move(computed->backward)));
    return detached(computed->outputs);
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& output_grads) {
    const auto held =
        c10::static_intrusive_pointer_cast<HeldBackward>(context->saved_data["backward"].toCapsule());
    context->saved_data.clear();
    Tensors grads = held->run(detached(output_grads));
    grads.emplace_back();  // For `computed`.
    return grads;
  }
};

}  // namespace

Tensors record(const Tensors& inputs, const std::function<Differentiable(const Tensors&)>& forward) {
  if (!wants_gradient()) {
    const auto is_dense = [](const Tensor& input) { return !input.defined() || input.is_contiguous(); };
    return forward(std::ranges::all_of(inputs, is_dense) ? inputs : detached(inputs)).outputs;
  }
  Differentiable computed = [&] {
    const at::NoGradGuard no_grad;
    return forward(detached(inputs));
  }();
  return ClosureNode::apply(at::TensorList(inputs), &computed);
}

bool wants_gradient() { return at::GradMode::is_enabled(); }

Graph::Graph(const Tensors& inputs, const std::function<Tensors(const Tensors&)>& forward) {
  for (const Tensor& input : inputs) inputs_.push_back(input.detach().requires_grad_());
  const at::AutoGradMode recording(true);
  outputs_ = forward(inputs_);
}

Graph::Graph(const Tensor& input, const std::function<Tensor(const Tensor&)>& forward)
    : Graph(Tensors{input}, [&](const Tensors& inputs) { return Tensors{forward(inputs.front())}; }) {}

Tensors Graph::outputs() const {
  Tensors values;
  for (const Tensor& output : outputs_) values.push_back(output.detach());
  return values;
}

Tensors Graph::backward(const Tensors& output_grads) && {
  // By default a GPU's nodes would run on a worker thread.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  Tensors roots;
  Tensors root_grads;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!output_grads.at(i).defined()) continue;
    roots.push_back(std::move(outputs_[i]));
    root_grads.push_back(output_grads[i]);
  }
  outputs_.clear();
  torch::autograd::backward(std::exchange(roots, {}), root_grads);
  Tensors input_grads;
  for (const Tensor& input : std::exchange(inputs_, {})) input_grads.push_back(input.grad());
  return input_grads;
}

}  // namespace peftrun
