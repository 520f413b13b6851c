#include "kernels/api/streams.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/curves.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

// A thread takes the same columns of all of a token's streams.
namespace peftrun::kernels::cuda {
namespace {

template <class A>
__global__ void __launch_bounds__(kBlockThreads) mix_streams(const MixStreams call) {
  const float share = 1 / static_cast<float>(call.streams);
  for (int64_t item = first_item(); item < call.rows * call.width / A::kLanes; item += item_step()) {
    const auto [row, column] = place_of<A>(item, call.width);
    typename A::Floats sum{};
    for (int64_t stream = row * call.streams; stream < (row + 1) * call.streams; ++stream) {
      const auto x = A::load(call.x, stream * call.width + column);
      const auto gates = A::load(call.gates, stream * call.width + column);
      for (int i = 0; i < A::kLanes; ++i) sum[i] += sigmoid(gates[i]).value * x[i];
    }
    for (int i = 0; i < A::kLanes; ++i) sum[i] *= share;
    A::store(sum, call.y, item * A::kLanes);
  }
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads) mix_streams_backward(const MixStreamsBackward call) {
  const float share = 1 / static_cast<float>(call.streams);
  for (int64_t item = first_item(); item < call.rows * call.width / A::kLanes; item += item_step()) {
    const auto [row, column] = place_of<A>(item, call.width);
    const auto y_grad = A::load(call.y_grad, item * A::kLanes);
    for (int64_t stream = row * call.streams; stream < (row + 1) * call.streams; ++stream) {
      const int64_t at = stream * call.width + column;
      const auto x = A::load(call.x, at);
      const auto gates = A::load(call.gates, at);
      typename A::Floats x_grad;
      typename A::Floats gates_grad;
      for (int i = 0; i < A::kLanes; ++i) {
        const Sigmoid gate = sigmoid(gates[i]);
        x_grad[i] = y_grad[i] * share * gate.value;
        gates_grad[i] = x_grad[i] * x[i] * gate.complement;
      }
      A::store(x_grad, call.x_grad, at);
      A::store(gates_grad, call.gates_grad, at);
    }
  }
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads) add_to_streams(const AddToStreams call) {
  for (int64_t item = first_item(); item < call.rows * call.width / A::kLanes; item += item_step()) {
    const auto [row, column] = place_of<A>(item, call.width);
    const auto update = A::load(call.update, item * A::kLanes);
    for (int64_t stream = row * call.streams; stream < (row + 1) * call.streams; ++stream) {
      auto y = A::load(call.x, stream * call.width + column);
      const float weight = call.weights[stream];
      for (int i = 0; i < A::kLanes; ++i) y[i] += update[i] * weight;
      A::store(y, call.y, stream * call.width + column);
    }
  }
}

template <class A>
__global__ void __launch_bounds__(kMaxRowThreads, kMinRowBlocks)
    add_to_streams_backward(const AddToStreamsBackward call) {
  const int64_t first = int64_t{threadIdx.x} * A::kLanes;
  const int64_t step = int64_t{blockDim.x} * A::kLanes;
  for (int64_t row = blockIdx.x; row < call.rows; row += gridDim.x) {
    for (int64_t column = first; column < call.width; column += step) {
      typename A::Floats sum{};
      for (int64_t stream = row * call.streams; stream < (row + 1) * call.streams; ++stream) {
        const auto y_grad = A::load(call.y_grad, stream * call.width + column);
        const float weight = call.weights[stream];
        for (int i = 0; i < A::kLanes; ++i) sum[i] += y_grad[i] * weight;
      }
      A::store(sum, call.update_grad, row * call.width + column);
    }
    for (int64_t stream = row * call.streams; stream < (row + 1) * call.streams; ++stream) {
      float dot = 0;
      for (int64_t column = first; column < call.width; column += step) {
        const auto y_grad = A::load(call.y_grad, stream * call.width + column);
        const auto update = A::load(call.update, row * call.width + column);
        for (int i = 0; i < A::kLanes; ++i) dot += y_grad[i] * update[i];
      }
      dot = block_sum(dot);
      if (threadIdx.x == 0) call.weights_grad[stream] = dot;
    }
  }
}

}  // namespace

void enqueue(const Queue& queue, const MixStreams& call) {
  with_access(call.type, {call.x, call.gates, call.y}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("mix_streams", mix_streams<A>, grid_for_items(call.rows * call.width / A::kLanes), call);
  });
}

void enqueue(const Queue& queue, const MixStreamsBackward& call) {
  const Pointers pointers{call.y_grad, call.x, call.gates, call.x_grad, call.gates_grad};
  with_access(call.type, pointers, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("mix_streams_backward", mix_streams_backward<A>,
                 grid_for_items(call.rows * call.width / A::kLanes), call);
  });
}

void enqueue(const Queue& queue, const AddToStreams& call) {
  with_access(call.type, {call.x, call.update, call.y}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("add_to_streams", add_to_streams<A>, grid_for_items(call.rows * call.width / A::kLanes),
                 call);
  });
}

void enqueue(const Queue& queue, const AddToStreamsBackward& call) {
  with_access(call.type, {call.y_grad, call.update, call.update_grad}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("add_to_streams_backward", add_to_streams_backward<A>,
                 grid_for_rows(call.rows, call.width / A::kLanes), call);
  });
}

}  // namespace peftrun::kernels::cuda
