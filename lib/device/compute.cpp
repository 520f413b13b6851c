#include "device/compute.hpp"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "core/error.hpp"
#include "device/gpu.hpp"
#include "kernels/cpu/backend.hpp"

namespace peftrun {

const kernels::Backend& kernels_for(const Tensor& tensor) {
  return tensor.is_cuda() ? gpu().kernels() : kernels::cpu_backend();
}

kernels::Type kernel_type(at::ScalarType dtype) {
  if (dtype == at::kBFloat16) return kernels::Type::kBFloat16;
  if (dtype == at::kHalf) return kernels::Type::kFloat16;
  ensure(dtype == at::kFloat, "kernels take float32, bfloat16 or float16");
  return kernels::Type::kFloat32;
}

at::ScalarType torch_type(kernels::Type type) {
  if (type == kernels::Type::kBFloat16) return at::kBFloat16;
  return type == kernels::Type::kFloat16 ? at::kHalf : at::kFloat;
}

std::string dtype_name(at::ScalarType dtype) {
  if (dtype == at::kFloat) return "float32";
  if (dtype == at::kBFloat16) return "bfloat16";
  if (dtype == at::kHalf) return "float16";
  return c10::toString(dtype);
}

Tensor upload(const void* values, int64_t count, at::ScalarType dtype, at::Device device) {
  // A copy from pageable memory would wait for the stream. LibTorch keeps a pinned block until its copy is
  // done.
  const Tensor staged = at::empty({count}, at::TensorOptions(dtype).pinned_memory(device.is_cuda()));
  std::copy_n(static_cast<const char*>(values), staged.nbytes(), static_cast<char*>(staged.data_ptr()));
  return staged.to(device, dtype, /*non_blocking=*/true);
}

}  // namespace peftrun
