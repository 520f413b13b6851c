#include "ops/attention/rotary.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "kernels/api/rotary.hpp"

namespace peftrun {

RotaryTable RotaryTable::at_positions(const Tensor& positions, const Tensor& frequencies, double amplitude) {
  // The angle is rounded to float32, as it was when the models were trained and is when they are served.
  const Tensor angles = positions.unsqueeze(1) * frequencies;
  if (amplitude == 1) return {angles.cos(), angles.sin()};
  return {angles.cos() * amplitude, angles.sin() * amplitude};
}

void rotate(const Tensor& x, int64_t heads, int64_t head_size, const RotaryTable& table, bool backward) {
  if (!table.cos.defined()) return;
  x.unsafeGetTensorImpl()->bump_version();  // Tells whoever else keeps x.
  kernels_for(x).run(kernels::Rotary{.type = kernel_type(x),
                                     .x = x.data_ptr(),
                                     .stride = x.stride(0),
                                     .cos = table.cos.data_ptr<float>(),
                                     .sin = table.sin.data_ptr<float>(),
                                     .rows = x.size(0),
                                     .heads = heads,
                                     .head_size = head_size,
                                     .pairs = table.cos.size(1),
                                     .backward = backward});
}

Tensor rotate_reference(const Tensor& x, const RotaryTable& table) {
  if (!table.cos.defined()) return x;
  const int64_t pairs = table.cos.size(1);
  const std::vector<Tensor> parts =
      x.to(at::kFloat).split_with_sizes({pairs, pairs, x.size(2) - 2 * pairs}, 2);
  const Tensor cos = table.cos.unsqueeze(1);
  const Tensor sin = table.sin.unsqueeze(1);
  return at::cat({parts[0] * cos - parts[1] * sin, parts[1] * cos + parts[0] * sin, parts[2]}, 2)
      .to(x.scalar_type());
}

}  // namespace peftrun
