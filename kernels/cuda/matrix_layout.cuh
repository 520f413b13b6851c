#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/api/packed_matrix.hpp"
#include "kernels/cuda/access.cuh"

// What the host works out about a PackedMatrix, so that no thread has to.
namespace peftrun::kernels::cuda {

constexpr int kChunkElements = 8;  // Sixteen bytes of a 16-bit type.
constexpr int kLeastGroup = 16;    // The fewest neighbours with one scale that are read together, as NVFP4's.

constexpr int kMxGroup = 32;

// Divides numbers below 2^31 by multiplying (Granlund and Montgomery, 1994).
struct Divisor {
  uint32_t multiplier = 1;
  uint32_t shift = 0;

  static Divisor of(int64_t divisor) {
    uint32_t shift = 0;
    while (int64_t{1} << shift < divisor) ++shift;
    return {static_cast<uint32_t>((((int64_t{1} << shift) - divisor) << 32) / divisor + 1), shift};
  }
  __device__ uint32_t divide(uint32_t number) const {
    return (__umulhi(number, multiplier) + number) >> shift;
  }
};

// The values of 4-bit codes, in the order of their tables in shared memory.
enum class Levels { kNf4, kFp4, kE2m1, kIntegers };

// The common kinds of matrix have code of their own, since a chain of branches on the encoding takes longer
// than decoding a run does. All but kAny are aligned for wide loads.
enum class Format {
  kAny,
  kFourBit,        // Without a factor.
  kScaledFourBit,  // With one, as under DoRA.
  kMxfp4,          // Without a factor.
  kCopied,         // Dense, of the call's 16-bit type, and without a factor.
  kReordered,      // GPTQ's 4-bit integers with a group for each column, in runs of a chunk.
  kFloat32,        // Dense, as LoRA's factors are.
};

template <Format kFormat>
using FormatTag = std::integral_constant<Format, kFormat>;

// Of a matrix that has runs.
inline Format format_of(const PackedMatrix& matrix, Type type) {
  const bool has_factor = matrix.factor != 1 || matrix.row_scales != nullptr;
  if (matrix.encoding == Encoding::kFourBit) return has_factor ? Format::kScaledFourBit : Format::kFourBit;
  if (matrix.encoding == Encoding::kDense && matrix.stored_type == Type::kFloat32) return Format::kFloat32;
  if (has_factor) return Format::kAny;
  if (matrix.encoding == Encoding::kDense && matrix.stored_type == type) return Format::kCopied;
  const bool is_mxfp4 = matrix.encoding == Encoding::kGroupwise && matrix.code_type == CodeType::kE2m1 &&
                        matrix.scale_levels != nullptr && matrix.group_rows == 1 &&
                        matrix.group_width == kMxGroup && matrix.columns % kMxGroup == 0;
  return is_mxfp4 ? Format::kMxfp4 : Format::kAny;
}

inline bool is_reordered(const PackedMatrix& matrix) {
  return matrix.encoding == Encoding::kGroupwise && matrix.code_type == CodeType::kUint4 &&
         matrix.column_groups != nullptr && matrix.scale_levels == nullptr;
}

struct MatrixLayout {
  Format format = Format::kAny;
  int bits = 0;  // Of a code, or of a dense weight.
  Levels levels = Levels::kNf4;
  // Whether a run of neighbouring weights is aligned for wide loads, and shares its scales.
  bool has_runs = false;
  uint32_t groups_per_row = 0;
  Divisor group_rows;
  Divisor group_width;

  static MatrixLayout of(const PackedMatrix& matrix, Type type, int run_length) {
    MatrixLayout layout;
    bool shares_scales = true;
    switch (matrix.encoding) {
      case Encoding::kDense:
        layout.bits = matrix.stored_type == Type::kFloat32 ? 32 : 16;
        run_length = kChunkElements;  // A run may end early, as those of LoRA's B do.
        break;
      case Encoding::kFourBit:
        layout.bits = 4;
        layout.levels = matrix.book == CodeBook::kNf4 ? Levels::kNf4 : Levels::kFp4;
        break;
      case Encoding::kInt8:
        layout.bits = 8;
        break;
      case Encoding::kGroupwise:
        layout.bits = bits_of(matrix.code_type);
        layout.levels = is_integer(matrix.code_type) ? Levels::kIntegers : Levels::kE2m1;
        layout.groups_per_row = static_cast<uint32_t>(matrix.groups_per_row());
        layout.group_rows = Divisor::of(matrix.group_rows);
        layout.group_width = Divisor::of(matrix.group_width);
        shares_scales =
            matrix.column_groups == nullptr &&
            std::min(matrix.group_width, matrix.columns) % std::min(run_length, int{kLeastGroup}) == 0;
        break;
    }
    const int alignment = std::min(run_length * layout.bits / 8, int{kWideBytes});
    const bool is_aligned = matrix.columns % run_length == 0 && matrix.expert_bytes % alignment == 0 &&
                            reinterpret_cast<uintptr_t>(matrix.codes) % alignment == 0;
    layout.has_runs = is_aligned && shares_scales;
    if (layout.has_runs) layout.format = format_of(matrix, type);
    if (is_aligned && run_length == kChunkElements && is_reordered(matrix))
      layout.format = Format::kReordered;
    return layout;
  }
};

}  // namespace peftrun::kernels::cuda
