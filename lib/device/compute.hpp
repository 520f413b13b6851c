#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <string>

#include "kernels/api/backend.hpp"

namespace peftrun {

using at::Tensor;

// Where and how this process computes.
struct Compute {
  at::Device device = at::kCPU;
  at::ScalarType dtype = at::kFloat;  // Of activations and dequantized weights.
  bool reference = false;             // Plain LibTorch ops in place of kernels/; not DPO's reference model.
  bool fused = true;                  // Whether adapters and experts may share the base's matmuls.

  bool fuses() const { return fused && !reference; }
  at::TensorOptions options() const { return options(dtype); }
  at::TensorOptions options(at::ScalarType type) const { return at::TensorOptions(device).dtype(type); }
};

// The kernels for the device that holds `tensor`. On a GPU they are queued on the compute stream.
const kernels::Backend& kernels_for(const Tensor& tensor);

kernels::Type kernel_type(at::ScalarType dtype);
inline kernels::Type kernel_type(const Tensor& tensor) { return kernel_type(tensor.scalar_type()); }

at::ScalarType torch_type(kernels::Type type);

// Null for an undefined tensor.
inline void* data_or_null(const Tensor& tensor) { return tensor.defined() ? tensor.data_ptr() : nullptr; }

// "float32", "bfloat16", "float16", or LibTorch's name for another type.
std::string dtype_name(at::ScalarType dtype);

// A one-dimensional copy of `count` host values on `device`. It does not wait for a GPU.
Tensor upload(const void* values, int64_t count, at::ScalarType dtype, at::Device device);

template <typename Values>
Tensor upload(const Values& values, at::Device device) {
  return upload(values.data(), std::ssize(values), c10::CppTypeToScalarType<typename Values::value_type>(),
                device);
}

}  // namespace peftrun
