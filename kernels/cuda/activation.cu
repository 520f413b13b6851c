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

__device__ inline Curve xielu_curve(float x, const XieluCoefficients& c) {
  if (x > 0) return {(c.positive * x + c.beta) * x, 2 * c.positive * x + c.beta};
  const bool is_below = x < c.epsilon;
  const float decay = expf(is_below ? x : c.epsilon);
  return {c.negative * (decay - 1 - x) + c.beta * x, c.negative * ((is_below ? decay : 0) - 1) + c.beta};
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads) xielu(const Xielu call) {
  for (int64_t item = first_item(); item < call.rows * call.width / A::kLanes; item += item_step()) {
    const XieluCoefficients coefficients = *call.coefficients;
    auto x = A::load(call.x, item * A::kLanes);
#pragma unroll
    for (int i = 0; i < A::kLanes; ++i) x[i] = xielu_curve(x[i], coefficients).value;
    A::store(x, call.y, item * A::kLanes);
  }
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads) xielu_backward(const XieluBackward call) {
  for (int64_t item = first_item(); item < call.rows * call.width / A::kLanes; item += item_step()) {
    const XieluCoefficients coefficients = *call.coefficients;
    const auto x = A::load(call.x, item * A::kLanes);
    auto grad = A::load(call.y_grad, item * A::kLanes);
#pragma unroll
    for (int i = 0; i < A::kLanes; ++i) grad[i] *= xielu_curve(x[i], coefficients).derivative;
    A::store(grad, call.x_grad, item * A::kLanes);
  }
}

// The two factors, each with its derivative.
struct SwigluFactors {
  Curve gate;
  Curve up;
};

__device__ inline SwigluFactors swiglu_factors(float gate, float up, SwigluClamp clamp) {
  const bool is_gate_beyond = gate > clamp.limit;
  const bool is_up_beyond = fabsf(up) > clamp.limit;
  const float g = is_gate_beyond ? clamp.limit : gate;
  const Sigmoid s = sigmoid(g * clamp.alpha);
  const float value = g * s.value;
  return {{value, is_gate_beyond ? 0 : s.value + value * s.complement * clamp.alpha},
          {(is_up_beyond ? (up < 0 ? -clamp.limit : clamp.limit) : up) + 1, is_up_beyond ? 0.0F : 1.0F}};
}

// The gates and ups of one access of y are two accesses of x.
template <class A>
struct Pairs {
  typename A::Floats halves[2];

  __device__ float& operator[](int index) { return halves[index / A::kLanes][index % A::kLanes]; }
  __device__ static Pairs load(const void* x, int64_t item) {
    return {{A::load(x, 2 * item * A::kLanes), A::load(x, (2 * item + 1) * A::kLanes)}};
  }
};

template <class A>
__global__ void __launch_bounds__(kBlockThreads) clamped_swiglu(const ClampedSwiglu call) {
  for (int64_t item = first_item(); item < call.rows * call.width / A::kLanes; item += item_step()) {
    auto x = Pairs<A>::load(call.x, item);
    typename A::Floats y;
#pragma unroll
    for (int i = 0; i < A::kLanes; ++i) {
      const SwigluFactors f = swiglu_factors(x[2 * i], x[2 * i + 1], call.clamp);
      y[i] = f.gate.value * f.up.value;
    }
    A::store(y, call.y, item * A::kLanes);
  }
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads) clamped_swiglu_backward(const ClampedSwigluBackward call) {
  for (int64_t item = first_item(); item < call.rows * call.width / A::kLanes; item += item_step()) {
    const auto y_grad = A::load(call.y_grad, item * A::kLanes);
    auto x = Pairs<A>::load(call.x, item);
#pragma unroll
    for (int i = 0; i < A::kLanes; ++i) {
      const SwigluFactors f = swiglu_factors(x[2 * i], x[2 * i + 1], call.clamp);
      x[2 * i] = y_grad[i] * f.up.value * f.gate.derivative;
      x[2 * i + 1] = y_grad[i] * f.gate.value * f.up.derivative;
    }
    A::store(x.halves[0], call.x_grad, 2 * item * A::kLanes);
    A::store(x.halves[1], call.x_grad, (2 * item + 1) * A::kLanes);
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

void enqueue(const Queue& queue, const Xielu& call) {
  with_access(call.type, {call.x, call.y}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("xielu", xielu<A>, grid_for_items(call.rows * call.width / A::kLanes), call);
  });
}

void enqueue(const Queue& queue, const XieluBackward& call) {
  with_access(call.type, {call.y_grad, call.x, call.x_grad}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("xielu_backward", xielu_backward<A>, grid_for_items(call.rows * call.width / A::kLanes),
                 call);
  });
}

void enqueue(const Queue& queue, const ClampedSwiglu& call) {
  with_access(call.type, {call.x, call.y}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("clamped_swiglu", clamped_swiglu<A>, grid_for_items(call.rows * call.width / A::kLanes),
                 call);
  });
}

void enqueue(const Queue& queue, const ClampedSwigluBackward& call) {
  with_access(call.type, {call.y_grad, call.x, call.x_grad}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("clamped_swiglu_backward", clamped_swiglu_backward<A>,
                 grid_for_items(call.rows * call.width / A::kLanes), call);
  });
}

}  // namespace peftrun::kernels::cuda
