#include "kernels/api/activation.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/curves.cuh"
#include "kernels/cuda/launch.cuh"

namespace peftrun::kernels::cuda {
namespace {

template <class A>
__global__ void __launch_bounds__(kBlockThreads) activate(const Activate call) {
  for (int64_t item = first_item(); item < call.rows * call.width / A::kLanes; item += item_step()) {
    const int64_t at = item * A::kLanes + (call.gated ? place_of<A>(item, call.width).row * call.width : 0);
    auto y = A::load(call.x, at);
    const auto up = call.gated ? A::load(call.x, at + call.width) : y;
#pragma unroll
    for (int i = 0; i < A::kLanes; ++i)
      y[i] = activated(y[i], call.activation).value * (call.gated ? up[i] : 1);
    A::store(y, call.y, item * A::kLanes);
  }
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads) activate_backward(const ActivateBackward call) {
  for (int64_t item = first_item(); item < call.rows * call.width / A::kLanes; item += item_step()) {
    const int64_t at = item * A::kLanes + (call.gated ? place_of<A>(item, call.width).row * call.width : 0);
    const auto y_grad = A::load(call.y_grad, item * A::kLanes);
    const auto x = A::load(call.x, at);
    const auto up = call.gated ? A::load(call.x, at + call.width) : x;
    typename A::Floats x_grad;
    typename A::Floats up_grad;
#pragma unroll
    for (int i = 0; i < A::kLanes; ++i) {
      const Curve f = activated(x[i], call.activation);
      x_grad[i] = y_grad[i] * (call.gated ? up[i] : 1) * f.derivative;
      up_grad[i] = y_grad[i] * f.value;
    }
    A::store(x_grad, call.x_grad, at);
    if (call.gated) A::store(up_grad, call.x_grad, at + call.width);
  }
}

}  // namespace

void enqueue(const Queue& queue, const Activate& call) {
  with_access(call.type, {call.x, call.y}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("activate", activate<A>, grid_for_items(call.rows * call.width / A::kLanes), call);
  });
}

void enqueue(const Queue& queue, const ActivateBackward& call) {
  with_access(call.type, {call.y_grad, call.x, call.x_grad}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("activate_backward", activate_backward<A>,
                 grid_for_items(call.rows * call.width / A::kLanes), call);
  });
}

}  // namespace peftrun::kernels::cuda
