#pragma once

#include <span>

#include "quant/codec.hpp"

namespace peftrun {

// A whole frozen matrix in its stored form. It knows its logical shape, whatever its bytes look like.
class PackedWeight {
 public:
  PackedWeight(const WeightFormat& format, Tensor bytes);

  const WeightFormat& format() const { return format_; }

  // [rows, columns] in the compute type. It may be a view of the packed bytes, so it must not outlive them.
  Tensor dense(const Compute& compute) const;

  // For the kernels. It points into the packed bytes.
  kernels::PackedMatrix matrix() const {
    return format_.codec->locate(format_, bytes_.const_data_ptr<uint8_t>());
  }

  // A view, in the stored type, of a weight that is not quantized.
  Tensor stored() const;

  // The weights one below another, [sum of rows, columns], so that one GEMM serves all.
  static Tensor stack(std::span<const PackedWeight> weights, const Compute& compute);

 private:
  WeightFormat format_;
  Tensor bytes_;
};

}  // namespace peftrun
