#include "ops/linear/block_matmul.hpp"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "core/error.hpp"
#include "kernels/api/packed_matmul.hpp"
#include "kernels/cpu/matmul.hpp"
#include "ops/linear/unpacked_matmul.hpp"
#include "ops/matmul.hpp"

namespace peftrun {
namespace {

using kernels::PackedMatmul;

kernels::Rows kernel_rows(const Rows& rows, int64_t first_column = 0) {
  return {static_cast<const std::byte*>(rows.matrix.data_ptr()) + first_column * rows.matrix.element_size(),
          rows.matrix.stride(0), static_cast<const int64_t*>(data_or_null(rows.indices))};
}

kernels::ExpertRows expert_rows(int64_t rows, const Tensor& offsets) {
  if (!offsets.defined()) return {rows};
  return {rows, offsets.numel() - 1, offsets.const_data_ptr<int32_t>()};
}

bool takes_kernel(const Rows& rows, const Tensor& expert_offsets) {
  return expert_offsets.defined() ||
         reads_packed(rows.count(), rows.matrix.is_cpu(), rows.matrix.scalar_type());
}

// A GPU's matmuls read GPTQ's activation order one weight at a time, which only experts put up with.
bool takes_kernel(const BlockMatmul& matmul) {
  const auto is_reordered = [](const BlockMatrix::Block& block) {
    return block.matrix.column_groups != nullptr;
  };
  const auto& [left, weights] = matmul.base;
  if (!matmul.expert_offsets.defined() && !left.matrix.is_cpu() &&
      std::ranges::any_of(weights->blocks, is_reordered))
    return false;
  return takes_kernel(left, matmul.expert_offsets);
}

void multiply_packed(const BlockMatmul& matmul, const Tensor& y) {
  using Block = BlockMatrix::Block;
  PackedMatmul call{.type = kernel_type(y),
                    .groups = expert_rows(y.size(0), matmul.expert_offsets),
                    .transposed = matmul.transposed,
                    .y = y.data_ptr(),
                    .y_stride = y.stride(0)};
  const auto output_of = [&](const Block& block) { return matmul.transposed ? block.column : block.row; };
  int terms = 0;
  for (int64_t column = 0; column < matmul.width();) {
    ensure(call.range_count < PackedMatmul::kMostRanges, "a matmul has few ranges");
    PackedMatmul::Range& range = call.ranges[call.range_count++];
    int64_t width = 0;
    for (const BlockMatmul::Term* term : {&matmul.base, &matmul.low_rank}) {
      if (term->weights == nullptr) continue;
      for (const Block& block : term->weights->blocks) {
        if (output_of(block) != column) continue;
        ensure(terms < PackedMatmul::kMostTerms, "a matmul has few terms");
        call.terms[terms++] = {kernel_rows(term->left, matmul.transposed ? block.row : block.column),
                               block.matrix};
        width = matmul.transposed ? block.matrix.columns : block.matrix.rows;
        if (block.bias) range = {0, block.bias->codes, block.bias->stored_type, block.bias->expert_bytes};
      }
    }
    ensure(width > 0, "a matmul's blocks cover its result");
    range.end_term = terms;
    column += width;
  }
  kernels_for(y).run(call);
}

void add_packed_outer_products(std::span<const OuterProduct> products, const Tensor& expert_offsets) {
  const Rows& first = products.front().left;
  kernels::AddOuterProducts call{kernel_type(first.matrix), expert_rows(first.count(), expert_offsets)};
  const auto flush = [&] {
    kernels_for(first.matrix).run(call);
    call.count = 0;
  };
  for (const OuterProduct& product : products) {
    auto* const values = product.total.data_ptr<float>();
    // Layers may share an A.
    const std::span queued(call.totals, call.count);
    if (call.count == kernels::AddOuterProducts::kMostTotals ||
        std::ranges::any_of(queued, [&](const auto& total) { return total.values == values; }))
      flush();
    call.totals[call.count++] = {.left = kernel_rows(product.left),
                                 .right = kernel_rows(product.right),
                                 .height = product.total.size(1),
                                 .width = product.total.size(2),
                                 .values = values,
                                 .expert_stride = product.total.stride(0),
                                 .factor = static_cast<float>(product.factor),
                                 .row_scales = static_cast<const float*>(data_or_null(product.row_scales))};
  }
  flush();
}

}  // namespace

bool reads_packed(int64_t rows, bool on_cpu, at::ScalarType dtype) {
  if (!on_cpu && dtype == at::kFloat)
    return false;  // That kernel has no tensor cores, and no form for few rows.
  return rows <= PackedMatmul::kFewRows || (on_cpu && !kernels::cpu_multiplies_narrow(kernel_type(dtype)));
}

Tensor BlockMatmul::run() const {
  if (!takes_kernel(*this)) return multiply_unpacked(*this, {});
  Tensor y = at::empty({base.left.count(), width()}, base.left.matrix.options());
  multiply_packed(*this, y);
  return y;
}

void BlockMatmul::run_into(const Tensor& y) const {
  if (takes_kernel(*this)) return multiply_packed(*this, y);
  multiply_unpacked(*this, y);
}

void add_outer_products(std::span<const OuterProduct> products, const Tensor& expert_offsets) {
  if (products.empty()) return;
  if (takes_kernel(products.front().left, expert_offsets))
    return add_packed_outer_products(products, expert_offsets);
  for (const auto& [left, right, totals, factor, row_scales] : products) {
    const Tensor total = totals[0];
    if (row_scales.defined()) {
      total.addcmul_(float_gemm(left.matrix.t(), right.matrix), row_scales.t(), factor);
    } else {
      add_gemm(total, left.matrix.t(), right.matrix, factor);
    }
  }
}

Tensor column_dots(const Tensor& left, const Tensor& right, const Tensor& expert_offsets) {
  kernels::ColumnDots call{kernel_type(left), expert_rows(left.size(0), expert_offsets), kernel_rows({left}),
                           kernel_rows({right}), left.size(1)};
  const Tensor dots = at::empty({call.parts(), call.width}, left.options().dtype(at::kFloat));
  call.dots = dots.data_ptr<float>();
  kernels_for(left).run(call);
  return expert_offsets.defined() ? dots : dots.sum(0, /*keepdim=*/true);
}

}  // namespace peftrun
