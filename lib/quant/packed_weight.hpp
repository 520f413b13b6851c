#pragma once

#include <span>

#include "quant/codec.hpp"

namespace peftrun {

// A whole frozen matrix in its stored form. It knows its logical shape, whatever its bytes look like.
class PackedWeight {
 public:
  // Its bytes start at `offset` in the buffer.
  PackedWeight(const WeightFormat& format, Tensor buffer, int64_t offset = 0);

  const WeightFormat& format() const { return format_; }

  // [rows, columns] in the compute type. It may be a view of the packed bytes, so it must not outlive them.
  Tensor dense(const Compute& compute) const;

  // For the kernels. It points into the packed bytes.
  kernels::PackedMatrix matrix() const {
    return format_.codec->locate(format_, buffer_.const_data_ptr<uint8_t>() + offset_);
  }

  // A view, in the stored type, of a weight that is not quantized.
  Tensor stored() const;

  // The weights one below another, [sum of rows, columns], so that one GEMM serves all.
  static Tensor stack(std::span<const PackedWeight> weights, const Compute& compute);

 private:
  // A view takes longer to make than a small kernel to run, so matrix() does without.
  Tensor bytes() const { return buffer_.narrow(0, offset_, format_.bytes()); }

  WeightFormat format_;
  Tensor buffer_;
  int64_t offset_;
};

}  // namespace peftrun
