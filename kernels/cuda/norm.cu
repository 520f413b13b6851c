#include "kernels/api/norm.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace peftrun::kernels::cuda {
namespace {

template <class A>
__global__ void __launch_bounds__(kMaxRowThreads, kMinRowBlocks) normalize(const Norm call) {
  const int64_t first = int64_t{threadIdx.x} * A::kLanes;
  const int64_t step = int64_t{blockDim.x} * A::kLanes;
  const auto width = static_cast<float>(call.width);
  for (int64_t row = blockIdx.x; row < call.rows; row += gridDim.x) {
    const int64_t start = row * call.width;
    const int64_t weight_start = row % call.groups * call.width;
    float sum = 0;
    float squares = 0;
    for (int64_t column = first; column < call.width; column += step) {
      auto s = A::load(call.x, start + column);
      if (call.residual != nullptr) {
        const auto residual = A::load(call.residual, start + column);
        for (int i = 0; i < A::kLanes; ++i) s[i] += residual[i];
        s = A::store(s, call.sum, start + column);
      }
      for (int i = 0; i < A::kLanes; ++i) {
        sum += s[i];
        squares += s[i] * s[i];
      }
    }

    // A thread reads back only what it stored itself.
    const void* s = call.residual == nullptr ? call.x : call.sum;
    float mean = 0;
    if (call.mean != nullptr) {
      mean = block_sum(sum) / width;
      if (threadIdx.x == 0) call.mean[row] = mean;
      squares = 0;
      for (int64_t column = first; column < call.width; column += step) {
        const auto values = A::load(s, start + column);
        for (int i = 0; i < A::kLanes; ++i) squares += (values[i] - mean) * (values[i] - mean);
      }
    }
    const float inverse_rms = rsqrtf(block_sum(squares) / width + call.epsilon);
    if (threadIdx.x == 0) call.inverse_rms[row] = inverse_rms;

    for (int64_t column = first; column < call.width; column += step) {
      const auto values = A::load(s, start + column);
      const auto weight = A::load(call.weight, weight_start + column);
      auto y = call.bias == nullptr ? typename A::Floats{} : A::load(call.bias, column);
      for (int i = 0; i < A::kLanes; ++i)
        y[i] += (values[i] - mean) * inverse_rms * (weight[i] + call.weight_offset);
      A::store(y, call.y, start + column);
    }
  }
}

// With g = y_grad * weight and n = (s - m) * inverse_rms, the gradient through y is (g - n mean(g n)) *
// inverse_rms. LayerNorm also takes mean(g) from g.
template <class A>
__global__ void __launch_bounds__(kMaxRowThreads, kMinRowBlocks) normalize_backward(const NormBackward call) {
  const int64_t first = int64_t{threadIdx.x} * A::kLanes;
  const int64_t step = int64_t{blockDim.x} * A::kLanes;
  const auto width = static_cast<float>(call.width);
  for (int64_t row = blockIdx.x; row < call.rows; row += gridDim.x) {
    const int64_t start = row * call.width;
    const int64_t weight_start = row % call.groups * call.width;
    const float inverse_rms = call.inverse_rms[row];
    const float mean = call.mean == nullptr ? 0 : call.mean[row];
    typename A::Floats g;
    typename A::Floats n;
    const auto load = [&](int64_t column) {
      g = A::load(call.y_grad, start + column);
      n = A::load(call.sum, start + column);
      const auto weight = A::load(call.weight, weight_start + column);
      for (int i = 0; i < A::kLanes; ++i) {
        g[i] *= weight[i] + call.weight_offset;
        n[i] = (n[i] - mean) * inverse_rms;
      }
    };

    float dot = 0;
    float sum = 0;
    for (int64_t column = first; column < call.width; column += step) {
      load(column);
      for (int i = 0; i < A::kLanes; ++i) {
        dot += g[i] * n[i];
        sum += g[i];
      }
    }
    const float mean_gn = block_sum(dot) / width;
    const float mean_g = call.mean == nullptr ? 0 : block_sum(sum) / width;

    for (int64_t column = first; column < call.width; column += step) {
      load(column);
      auto x_grad = call.sum_grad == nullptr ? typename A::Floats{} : A::load(call.sum_grad, start + column);
      for (int i = 0; i < A::kLanes; ++i) x_grad[i] += (g[i] - mean_g - n[i] * mean_gn) * inverse_rms;
      A::store(x_grad, call.x_grad, start + column);
    }
  }
}

}  // namespace

void enqueue(const Queue& queue, const Norm& call) {
  const Pointers pointers{call.x, call.residual, call.weight, call.bias, call.sum, call.y};
  with_access(call.type, pointers, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("norm", normalize<A>, grid_for_rows(call.rows, call.width / A::kLanes), call);
  });
}

void enqueue(const Queue& queue, const NormBackward& call) {
  const Pointers pointers{call.y_grad, call.sum_grad, call.sum, call.weight, call.x_grad};
  with_access(call.type, pointers, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("norm_backward", normalize_backward<A>, grid_for_rows(call.rows, call.width / A::kLanes),
                 call);
  });
}

}  // namespace peftrun::kernels::cuda
