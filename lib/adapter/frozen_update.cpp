#include "adapter/frozen_update.hpp"

#include "ops/matmul.hpp"
#include "ops/scale_columns.hpp"

namespace peftrun {

void apply_to_output(const RowUpdate& update, const Tensor& x, const Tensor& y) {
  const at::ScalarType dtype = y.scalar_type();
  if (update.a.defined()) add_gemm(y, gemm(x, update.a.to(dtype).t()), update.b.to(dtype).t());
  if (update.row_scale.defined()) scale_columns(y, update.row_scale, /*keep_unscaled=*/false);
}

void apply_to_gradient(const RowUpdate& update, const Tensor& grad, const Tensor& x_grad) {
  const at::ScalarType dtype = grad.scalar_type();
  if (update.row_scale.defined()) scale_columns(grad, update.row_scale, /*keep_unscaled=*/false);
  if (update.a.defined()) add_gemm(x_grad, gemm(grad, update.b.to(dtype)), update.a.to(dtype));
}

Tensor updated_matmul(const Tensor& x, const Tensor& weight, const RowUpdate* update) {
  Tensor y = gemm(x, weight.to(x.scalar_type()).t());
  if (update != nullptr) apply_to_output(*update, x, y);
  return y;
}

}  // namespace peftrun
