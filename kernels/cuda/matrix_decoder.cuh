#pragma once

#include "kernels/cuda/instructions.cuh"
#include "kernels/cuda/matrix_layout.cuh"

// Where a PackedMatrix keeps its codes and scales, and what they stand for. All branches on the encoding are
// the same for a whole block, and a known Format settles them at compile time.
namespace peftrun::kernels::cuda {

constexpr int kLevelFloats = 64;

// Fills the first kLevelFloats of shared memory, by Levels and code. A barrier must follow. A table's levels
// lie in different banks, so a warp's look-ups never conflict.
__device__ inline void store_levels() {
  static constexpr CodeTable kBooks[] = {kNf4Table, kFp4Table};
  for (int i = static_cast<int>(threadIdx.x); i < kLevelFloats; i += static_cast<int>(blockDim.x)) {
    const int code = i % 16;
    // A small float's bits, moved to their places in a float32, differ from its value by the two exponent
    // biases. That holds for subnormals too.
    const float e2m1 = __uint_as_float((code & 8U) << 28 | (code & 7U) << 22) * 0x1p126F;
    block_memory[i] = i < 32 ? kBooks[i / 16].levels[code] : i < 48 ? e2m1 : static_cast<float>(code);
  }
}

__device__ __forceinline__ float widen_bits(uint32_t bits, Type type) {
  if (type == Type::kFloat16) return widen(__ushort_as_half(static_cast<uint16_t>(bits)));
  return __uint_as_float(type == Type::kFloat32 ? bits : bits << 16);
}

__device__ __forceinline__ uint32_t load_bits(const void* array, int64_t at, Type type) {
  if (type == Type::kFloat32) return __ldg(static_cast<const uint32_t*>(array) + at);
  return __ldg(static_cast<const uint16_t*>(array) + at);
}

// What some neighbouring weights share, as stored.
struct StoredGroup {
  uint32_t scale;
  uint32_t extra;  // The code of a nested scale, or the zero point.
};

// Of one expert's matrix.
template <Format kFormat>
class MatrixDecoder {
  static constexpr bool kIsAny = kFormat == Format::kAny;
  static constexpr bool kIsFourBit = kFormat == Format::kFourBit || kFormat == Format::kScaledFourBit;
  static constexpr bool kIsReordered = kFormat == Format::kReordered;

 public:
  __device__ MatrixDecoder(const PackedMatrix& matrix, const MatrixLayout& layout, int expert)
      : matrix_(matrix), layout_(layout), expert_(expert), offset_(expert * matrix.expert_bytes) {}

  __device__ uint32_t rows() const { return static_cast<uint32_t>(matrix_.rows); }
  __device__ uint32_t columns() const { return static_cast<uint32_t>(matrix_.columns); }
  __device__ bool has_runs() const { return !kIsAny || layout_.has_runs; }
  __device__ Type stored_type() const { return matrix_.stored_type; }
  __device__ uint32_t bits() const {
    return kIsAny ? layout_.bits : kFormat == Format::kFloat32 ? 32 : kFormat == Format::kCopied ? 16 : 4;
  }
  // Whether a run may span two groups.
  __device__ bool has_small_groups() const { return kIsAny && encoding() == Encoding::kGroupwise; }
  __device__ bool has_zero_points() const { return has_small_groups() && is_integer(matrix_.code_type); }

  __device__ const uint8_t* run_start(uint32_t row, uint32_t column) const {
    const uint64_t at = flat_index(row, column);
    return of_expert<uint8_t>(matrix_.codes) + (kIsAny || bits() > 4 ? at * bits() / 8 : at / 2);
  }

  __device__ float fetch_row_scale(uint32_t row) const {
    return matrix_.row_scales == nullptr ? 1 : __ldg(matrix_.row_scales + expert_ * matrix_.rows + row);
  }
  __device__ float factor_of(float row_scale) const { return matrix_.factor * row_scale; }

  __device__ __forceinline__ StoredGroup fetch_group(uint32_t row, uint32_t column) const {
    const auto* scales = of_expert<char>(matrix_.scales);
    if (encoding() == Encoding::kFourBit) {
      const uint64_t block = flat_index(row, column) / kCodeBlock;
      const bool is_nested = matrix_.scale_codes != nullptr;
      return {
          load_bits(scales, static_cast<int64_t>(is_nested ? block / kScaleBlock : block), Type::kFloat32),
          is_nested ? __ldg(of_expert<uint8_t>(matrix_.scale_codes) + block) : 0U};
    }
    if (encoding() == Encoding::kInt8) return {load_bits(scales, row, Type::kFloat32), 0};
    if (kFormat == Format::kMxfp4)
      return {__ldg(of_expert<uint8_t>(matrix_.scales) + flat_index(row, column) / kMxGroup), 0};
    const uint32_t across = !kIsReordered && matrix_.column_groups == nullptr
                                ? layout_.group_width.divide(column)
                                : __ldg(of_expert<uint32_t>(matrix_.column_groups) + column);
    const int64_t at = int64_t{layout_.group_rows.divide(row)} * layout_.groups_per_row + across;
    StoredGroup group{0, static_cast<uint32_t>(matrix_.zero_point)};
    if (matrix_.zero_points != nullptr) group.extra = __ldg(of_expert<uint8_t>(matrix_.zero_points) + at);
    group.scale = has_scale_levels() ? __ldg(of_expert<uint8_t>(matrix_.scales) + at)
                                     : load_bits(scales, at, stored_type());
    return group;
  }

  __device__ __forceinline__ float scale_of(const StoredGroup& group) const {
    const float stored = __uint_as_float(group.scale);
    if (encoding() == Encoding::kFourBit) {
      if (matrix_.scale_codes == nullptr) return stored;
      // Unlike the operators, these intrinsics are never fused.
      return __fadd_rn(__fmul_rn(__ldg(of_expert<float>(matrix_.scale_levels) + group.extra), stored),
                       __ldg(of_expert<float>(matrix_.scale_offset)));
    }
    if (encoding() == Encoding::kInt8) return stored * (1.0F / 127);
    if (!has_scale_levels()) return widen_bits(group.scale, stored_type());
    return __ldg(of_expert<float>(matrix_.scale_levels) + group.scale);
  }

  // The values of the first kCodes codes in `words`.
  template <int kCodes>
  __device__ __forceinline__ void look_up(float* values, const uint32_t* words) const {
    if (bits() == 4) {
      // A rotation and a mask turn four nibbles at once into their levels' offsets in shared memory.
      const uint32_t table = static_cast<uint32_t>(layout_.levels) * 0x40404040U;
      const uint32_t turn = encoding() == Encoding::kFourBit ? 2 : 30;
#pragma unroll
      for (int i = 0; i < kCodes; ++i) {
        const uint32_t turned = __funnelshift_r(words[i / 8], words[i / 8], i % 2 == 0 ? turn : 32 - turn);
        values[i] = load_at_byte((turned & 0x3C3C3C3CU) | table, i % 8 / 2);
      }
    } else if (encoding() == Encoding::kGroupwise && matrix_.code_type == CodeType::kE4m3) {
#pragma unroll
      for (int i = 0; i < kCodes; ++i) {
        const auto top = static_cast<int32_t>(words[i / 4] << (24 - i % 4 * 8));
        values[i] = __uint_as_float(static_cast<uint32_t>(top >> 4) & 0x87F00000U) * 0x1p120F;
      }
    } else {
      // A byte under the exponent of 2^23 is added to it, which is faster than a conversion.
      const bool is_signed = encoding() == Encoding::kInt8;
      const uint32_t signs = is_signed ? 0x80808080U : 0;
      const float zero = is_signed ? 0x1p23F + 128 : 0x1p23F;
#pragma unroll
      for (int i = 0; i < kCodes; ++i)
        values[i] = __uint_as_float(__byte_perm(words[i / 4] ^ signs, 0x4B000000U, 0x7650 + i % 4)) - zero;
    }
  }

  // Without its factor.
  __device__ __forceinline__ float weight_at(uint32_t row, uint32_t column) const {
    uint64_t at = flat_index(row, column);
    if (bits() > 8) {
      return widen_bits(load_bits(of_expert<char>(matrix_.codes), static_cast<int64_t>(at), stored_type()),
                        stored_type());
    }
    const bool is_nibble = bits() == 4;
    if (is_nibble && encoding() == Encoding::kGroupwise && columns() % 2 == 1) at += row;
    uint32_t code = __ldg(of_expert<uint8_t>(matrix_.codes) + (is_nibble ? at / 2 : at));
    if (is_nibble && at % 2 == 1) code = code >> 4 | code << 4;
    const StoredGroup group = fetch_group(row, column);
    float value = 0;
    look_up<1>(&value, &code);
    return (has_zero_points() ? value - static_cast<float>(group.extra) : value) * scale_of(group);
  }

 private:
  __device__ Encoding encoding() const {
    if (kIsAny) return matrix_.encoding;
    if (kFormat == Format::kMxfp4 || kIsReordered) return Encoding::kGroupwise;
    return kIsFourBit ? Encoding::kFourBit : Encoding::kDense;
  }
  __device__ bool has_scale_levels() const {
    return kIsAny ? matrix_.scale_levels != nullptr : !kIsReordered;
  }
  __device__ uint64_t flat_index(uint32_t row, uint32_t column) const {
    return uint64_t{row} * columns() + column;
  }
  template <class U>
  __device__ const U* of_expert(const void* first) const {
    return reinterpret_cast<const U*>(static_cast<const char*>(first) + offset_);
  }

  const PackedMatrix& matrix_;
  const MatrixLayout& layout_;
  int expert_;
  int64_t offset_;
};

}  // namespace peftrun::kernels::cuda
