#pragma once

#include <ATen/ops/empty.h>

#include <catch2/catch_test_macros.hpp>
#include <map>

#include "comm/placement/placement.hpp"
#include "doctor/compare.hpp"
#include "ops/weight_source.hpp"
#include "quant/codecs/four_bit.hpp"
#include "quant/codecs/int8.hpp"
#include "tests/test_device.hpp"

// The ops under test run on test_device(). What they are compared with is computed on the CPU.
namespace peftrun {

inline Compute on_device(at::ScalarType dtype = at::kFloat, bool reference = false) {
  if (dtype == at::kBFloat16 && test_device().is_cuda() && !computes_bfloat16(gpu().info()))
    SKIP("this GPU has no bfloat16");
  return {test_device(), dtype, reference};
}

inline Tensor in_float64(const Tensor& tensor) { return tensor.to(at::kCPU, at::kDouble); }

// Packs the matrix, and gives the bytes too.
inline std::pair<PackedWeight, Tensor> packed(const Tensor& matrix, const Codec* codec,
                                              const Compute& compute) {
  const WeightFormat format{codec, compute.dtype, matrix.size(0), matrix.size(1)};
  const Tensor bytes = at::empty({format.bytes()}, compute.options(at::kByte)).zero_();
  REQUIRE(codec->quantize(
      format, [&](int64_t first, int64_t count) { return matrix.narrow(0, first, count); }, bytes, compute));
  return {PackedWeight(format, bytes), bytes};
}

struct Weights final : WeightSource {
  std::map<std::string, PackedWeight> by_name;
  PackedWeight weight(const std::string& name) const override { return by_name.at(name); }
  bool holds(const std::string& name) const override { return by_name.contains(name); }
};

inline Tensor leaf(const Tensor& values) {
  Tensor tensor = values.detach().clone().requires_grad_();
  tensor.mutable_grad() = values.new_zeros(values.sizes());
  return tensor;
}

}  // namespace peftrun
