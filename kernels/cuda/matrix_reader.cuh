#pragma once

#include "kernels/cuda/instructions.cuh"
#include "kernels/cuda/matrix_layout.cuh"

// Every kernel reads a PackedMatrix through this. A thread takes a run of neighbouring weights in two steps,
// so that it has other work while they arrive: fetch() requests the bytes and uses none, and decode() makes
// weights of them. All branches on the encoding are the same for a whole block.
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

// kCount elements of T, as the words that hold them.
template <class T, int kCount>
using Words = Pack<uint32_t, kCount * sizeof(T) / 4>;

template <int kCount>
__device__ __forceinline__ uint4 chunk_of(const Pack<uint32_t, kCount>& words, int chunk) {
  return {words[4 * chunk], words[4 * chunk + 1], words[4 * chunk + 2], words[4 * chunk + 3]};
}

// Reads runs of kCount weights, which start at multiples of that. Weights outside the matrix are zero.
template <class T, int kCount>
class MatrixReader {
  static constexpr int kGroups = (kCount + kLeastGroup - 1) / kLeastGroup;
  // Longer dense runs would take too many registers to keep, so they are fetched only into the cache.
  static constexpr bool kKeepsDense = kCount == kChunkElements;

  // As stored. With nested scales, `extra` is the scale's code, and otherwise the zero point.
  struct Group {
    uint32_t scale;
    uint32_t extra;
  };

 public:
  struct Run {
    uint32_t words[8];
    Group groups[kGroups];
    float row_scale;
  };

  __device__ MatrixReader(const PackedMatrix& matrix, const MatrixLayout& layout, int expert)
      : matrix_(matrix), layout_(layout), expert_(expert), offset_(expert * matrix.expert_bytes) {}

  __device__ __forceinline__ void fetch(Run& run, uint32_t row, uint32_t column) const {
    if (!contains(row, column)) return;
    if (matrix_.row_scales != nullptr)
      run.row_scale = __ldg(matrix_.row_scales + expert_ * matrix_.rows + row);
    if (!layout_.has_runs) return;
    const uint8_t* codes = codes_at(row, column);
    if (layout_.bits == 4) {
      load_words<kCount / 8>(run.words, codes);
    } else if (layout_.bits == 8) {
      load_words<kCount / 4>(run.words, codes);
    } else {
      if (!kKeepsDense) return prefetch(codes);
      return layout_.bits == 16 ? load_words<4>(run.words, codes) : load_words<8>(run.words, codes);
    }
    run.groups[0] = fetch_group(row, column);
    if (kGroups == 2 && matrix_.encoding == Encoding::kGroupwise)
      run.groups[kGroups - 1] = fetch_group(row, column + kLeastGroup);
  }

  __device__ __forceinline__ Words<T, kCount> decode(const Run& run, uint32_t row, uint32_t column) const {
    Words<T, kCount> words{};
    if (!contains(row, column)) return words;
    const float factor = matrix_.row_scales == nullptr ? matrix_.factor : matrix_.factor * run.row_scale;
    if (!layout_.has_runs) return read_singly(row, column, factor);
    float values[kCount];
    if (layout_.bits > 8) {
      read_dense(values, run, row, column);
    } else {
      dequantize(values, run);
    }
    if (layout_.has_factor) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = column + i / 8 * 8 < columns() ? values[i] * factor : 0;
    }
#pragma unroll
    for (int i = 0; i < kCount; i += kWordElements) words[i / kWordElements] = to_word(&values[i]);
    return words;
  }

 private:
  static constexpr int kWordElements = 4 / sizeof(T);

  __device__ uint32_t columns() const { return static_cast<uint32_t>(matrix_.columns); }
  __device__ bool contains(uint32_t row, uint32_t column) const {
    return row < static_cast<uint32_t>(matrix_.rows) && column < columns();
  }
  __device__ uint64_t flat_index(uint32_t row, uint32_t column) const {
    return uint64_t{row} * columns() + column;
  }
  template <class U>
  __device__ const U* of_expert(const void* first) const {
    return reinterpret_cast<const U*>(static_cast<const char*>(first) + offset_);
  }
  __device__ const uint8_t* codes_at(uint32_t row, uint32_t column) const {
    return of_expert<uint8_t>(matrix_.codes) +
           flat_index(row, column) * static_cast<uint32_t>(layout_.bits) / 8;
  }

  __device__ static uint32_t to_word(const float* values) {
    if constexpr (kWordElements == 1) {
      return __float_as_uint(values[0]);
    } else {
      return narrow_pair<T>(values[0], values[1]);
    }
  }

  template <int kWords>
  __device__ __forceinline__ static void load_words(uint32_t* words, const uint8_t* from) {
    if constexpr (kWords == 1) {
      words[0] = __ldg(reinterpret_cast<const uint32_t*>(from));
    } else if constexpr (kWords == 2) {
      const uint2 loaded = __ldg(reinterpret_cast<const uint2*>(from));
      words[0] = loaded.x, words[1] = loaded.y;
    } else {
      const uint4 loaded = __ldg(reinterpret_cast<const uint4*>(from));
      words[0] = loaded.x, words[1] = loaded.y, words[2] = loaded.z, words[3] = loaded.w;
      if constexpr (kWords > 4) load_words<kWords - 4>(words + 4, from + kWideBytes);
    }
  }

  __device__ __forceinline__ Group fetch_group(uint32_t row, uint32_t column) const {
    const auto* scales = of_expert<uint32_t>(matrix_.scales);
    if (matrix_.encoding == Encoding::kFourBit) {
      const uint64_t block = flat_index(row, column) / kCodeBlock;
      if (matrix_.scale_codes == nullptr) return {__ldg(scales + block), 0};
      return {__ldg(scales + block / kScaleBlock), __ldg(of_expert<uint8_t>(matrix_.scale_codes) + block)};
    }
    if (matrix_.encoding == Encoding::kInt8) return {__ldg(scales + row), 0};
    const uint32_t across = matrix_.column_groups == nullptr
                                ? layout_.group_width.divide(column)
                                : __ldg(of_expert<uint32_t>(matrix_.column_groups) + column);
    const int64_t at = int64_t{layout_.group_rows.divide(row)} * layout_.groups_per_row + across;
    Group group{0, static_cast<uint32_t>(matrix_.zero_point)};
    if (matrix_.zero_points != nullptr) group.extra = __ldg(of_expert<uint8_t>(matrix_.zero_points) + at);
    group.scale = matrix_.scale_levels != nullptr
                      ? __ldg(of_expert<uint8_t>(matrix_.scales) + at)
                      : load_bits(of_expert<char>(matrix_.scales), at, matrix_.stored_type);
    return group;
  }

  __device__ __forceinline__ float scale_of(const Group& group) const {
    const float stored = __uint_as_float(group.scale);
    if (matrix_.encoding == Encoding::kFourBit) {
      if (matrix_.scale_codes == nullptr) return stored;
      // Unlike the operators, these intrinsics are never fused.
      return __fadd_rn(__fmul_rn(__ldg(of_expert<float>(matrix_.scale_levels) + group.extra), stored),
                       __ldg(of_expert<float>(matrix_.scale_offset)));
    }
    if (matrix_.encoding == Encoding::kInt8) return stored * (1.0F / 127);
    if (matrix_.scale_levels != nullptr) return __ldg(of_expert<float>(matrix_.scale_levels) + group.scale);
    return widen_bits(group.scale, matrix_.stored_type);
  }

  __device__ bool has_zero_points() const {
    return matrix_.encoding == Encoding::kGroupwise && is_integer(matrix_.code_type);
  }

  // The values of the first kCodes codes in `words`.
  template <int kCodes>
  __device__ __forceinline__ void look_up(float* values, const uint32_t* words) const {
    const auto byte_of = [](uint32_t word, int byte, uint32_t above) {
      return __byte_perm(word, above, 0x7650 + byte);
    };
    if (layout_.bits == 4) {
      // A rotation and a mask turn four nibbles at once into their levels' offsets in shared memory.
      const uint32_t table = static_cast<uint32_t>(layout_.levels) * 0x40404040U;
      const uint32_t turn = matrix_.encoding == Encoding::kFourBit ? 2 : 30;
#pragma unroll
      for (int i = 0; i < kCodes; ++i) {
        const uint32_t turned = __funnelshift_r(words[i / 8], words[i / 8], i % 2 == 0 ? turn : 32 - turn);
        const uint32_t offset = byte_of((turned & 0x3C3C3C3CU) | table, i % 8 / 2, 0);
        values[i] = *reinterpret_cast<const float*>(reinterpret_cast<const char*>(block_memory) + offset);
      }
    } else if (matrix_.encoding == Encoding::kGroupwise && matrix_.code_type == CodeType::kE4m3) {
#pragma unroll
      for (int i = 0; i < kCodes; ++i) {
        const auto top = static_cast<int32_t>(words[i / 4] << (24 - i % 4 * 8));
        values[i] = __uint_as_float(static_cast<uint32_t>(top >> 4) & 0x87F00000U) * 0x1p120F;
      }
    } else {
      // A byte under the exponent of 2^23 is added to it, which is faster than a conversion.
      const bool is_signed = matrix_.encoding == Encoding::kInt8;
      const uint32_t signs = is_signed ? 0x80808080U : 0;
      const float zero = is_signed ? 0x1p23F + 128 : 0x1p23F;
#pragma unroll
      for (int i = 0; i < kCodes; ++i)
        values[i] = __uint_as_float(byte_of(words[i / 4] ^ signs, i % 4, 0x4B000000U)) - zero;
    }
  }

  __device__ __forceinline__ void dequantize(float (&values)[kCount], const Run& run) const {
    float scales[kGroups];
    scales[0] = scale_of(run.groups[0]);
    if (kGroups == 2)
      scales[kGroups - 1] =
          matrix_.encoding == Encoding::kGroupwise ? scale_of(run.groups[kGroups - 1]) : scales[0];
    look_up<kCount>(values, run.words);
    if (has_zero_points()) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] -= static_cast<float>(run.groups[i / kLeastGroup].extra);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] *= scales[i / kLeastGroup];
  }

  template <int kBits>
  __device__ __forceinline__ void dense_words(uint32_t* words, const Run& run, uint32_t row,
                                              uint32_t column) const {
    constexpr int kChunkWords = kChunkElements * kBits / 32;
    if constexpr (kKeepsDense) {
#pragma unroll
      for (int i = 0; i < kChunkWords; ++i) words[i] = run.words[i];
    } else {
      const uint8_t* codes = codes_at(row, column);
#pragma unroll
      for (int chunk = 0; chunk < kCount / kChunkElements; ++chunk) {
        if (column + chunk * kChunkElements < columns())
          load_words<kChunkWords>(&words[chunk * kChunkWords], &codes[chunk * kBits]);
      }
    }
  }

  __device__ __forceinline__ void read_dense(float (&values)[kCount], const Run& run, uint32_t row,
                                             uint32_t column) const {
    uint32_t words[kCount] = {};
    if (layout_.bits == 32) {
      dense_words<32>(words, run, row, column);
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = __uint_as_float(words[i]);
      return;
    }
    dense_words<16>(words, run, row, column);
    if (matrix_.stored_type == Type::kFloat16) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = widen_bits(words[i / 2] >> (i % 2 * 16), Type::kFloat16);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = widen_bits(words[i / 2] >> (i % 2 * 16), Type::kBFloat16);
    }
  }

  __device__ __forceinline__ float weight_at(uint32_t row, uint32_t column) const {
    uint64_t at = flat_index(row, column);
    if (layout_.bits > 8) {
      const uint32_t bits =
          load_bits(of_expert<char>(matrix_.codes), static_cast<int64_t>(at), matrix_.stored_type);
      return widen_bits(bits, matrix_.stored_type);
    }
    const bool is_nibble = layout_.bits == 4;
    if (is_nibble && matrix_.encoding == Encoding::kGroupwise && columns() % 2 == 1) at += row;
    uint32_t code = __ldg(of_expert<uint8_t>(matrix_.codes) + (is_nibble ? at / 2 : at));
    if (is_nibble && at % 2 == 1) code = code >> 4 | code << 4;
    const Group group = fetch_group(row, column);
    float value = 0;
    look_up<1>(&value, &code);
    return (has_zero_points() ? value - static_cast<float>(group.extra) : value) * scale_of(group);
  }

  // The loop is not unrolled, and registers cannot be indexed, so each new word pushes the others down.
  __device__ __forceinline__ Words<T, kCount> read_singly(uint32_t row, uint32_t column, float factor) const {
    constexpr int kWords = kCount / kWordElements;
    Words<T, kCount> words{};
    float pair[2] = {};
#pragma unroll 1
    for (uint32_t i = 0; i < kCount; ++i) {
      pair[0] = pair[kWordElements - 1];
      pair[kWordElements - 1] = column + i < columns() ? weight_at(row, column + i) * factor : 0;
      if ((i + 1) % kWordElements != 0) continue;
#pragma unroll
      for (int word = 0; word + 1 < kWords; ++word) words[word] = words[word + 1];
      words[kWords - 1] = to_word(pair);
    }
    return words;
  }

  const PackedMatrix& matrix_;
  const MatrixLayout& layout_;
  int expert_;
  int64_t offset_;
};

}  // namespace peftrun::kernels::cuda
