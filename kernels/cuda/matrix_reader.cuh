#pragma once

#include "kernels/cuda/matrix_decoder.cuh"

// Every kernel reads a PackedMatrix through this. A thread takes a run of neighbouring weights in two steps,
// so that it has other work while they arrive: fetch() requests the bytes and uses none, and decode() makes
// weights of them.
namespace peftrun::kernels::cuda {

// kCount elements of T, as the words that hold them.
template <class T, int kCount>
using Words = Pack<uint32_t, kCount * sizeof(T) / 4>;

template <int kCount>
__device__ __forceinline__ uint4 chunk_of(const Pack<uint32_t, kCount>& words, int chunk) {
  return {words[4 * chunk], words[4 * chunk + 1], words[4 * chunk + 2], words[4 * chunk + 3]};
}

template <int kWords>
__device__ __forceinline__ void load_words(uint32_t* words, const uint8_t* from) {
  if constexpr (kWords == 1) {
    words[0] = __ldg(reinterpret_cast<const uint32_t*>(from));
  } else if constexpr (kWords == 2) {
    const uint2 loaded = __ldg(reinterpret_cast<const uint2*>(from));
    words[0] = loaded.x, words[1] = loaded.y;
  } else {
    const uint4 loaded = load_streaming(reinterpret_cast<const uint4*>(from));
    words[0] = loaded.x, words[1] = loaded.y, words[2] = loaded.z, words[3] = loaded.w;
    if constexpr (kWords > 4) load_words<kWords - 4>(words + 4, from + kWideBytes);
  }
}

// It starts as zeros, and serves one matrix.
struct FetchedRun {
  uint32_t words[8];
  StoredGroup groups[2];
  float row_scale;
};

// Reads runs of 8 or 32 weights, which start at multiples of that. Weights outside the matrix are zero.
template <class T, int kCount, Format kFormat = Format::kAny>
class MatrixReader {
  static constexpr int kWordElements = 4 / sizeof(T);
  static constexpr bool kHasTwoGroups = kCount > kLeastGroup;
  // Longer dense runs would take too many registers to keep, so they are fetched only into the cache.
  static constexpr bool kKeepsDense = kCount == kChunkElements;
  static constexpr bool kIsReordered = kFormat == Format::kReordered;
  static constexpr bool kHasFactor =
      kFormat != Format::kFourBit && kFormat != Format::kMxfp4 && kFormat != Format::kCopied;

 public:
  static constexpr bool kIsAny = kFormat == Format::kAny;

  __device__ MatrixReader(const PackedMatrix& matrix, const MatrixLayout& layout, int expert)
      : matrix_(matrix, layout, expert) {}

  __device__ __forceinline__ void fetch(FetchedRun& run, uint32_t row, uint32_t column) const {
    if (!contains(row, column)) return;
    if (kHasFactor) run.row_scale = matrix_.fetch_row_scale(row);
    if (!matrix_.has_runs()) return;
    const uint8_t* start = matrix_.run_start(row, column);
    if (matrix_.bits() == 4) {
      load_words<kCount / 8>(run.words, start);
    } else if (matrix_.bits() == 8) {
      load_words<kCount / 4>(run.words, start);
    } else {
      if (!kKeepsDense) return prefetch(start);
      return matrix_.bits() == 16 ? load_words<4>(run.words, start) : load_words<8>(run.words, start);
    }
    if (!kIsReordered) run.groups[0] = matrix_.fetch_group(row, column);
    if (kHasTwoGroups && matrix_.has_small_groups())
      run.groups[1] = matrix_.fetch_group(row, column + kLeastGroup);
  }

  __device__ __forceinline__ Words<T, kCount> decode(const FetchedRun& run, uint32_t row,
                                                     uint32_t column) const {
    Words<T, kCount> words{};
    // The common 4-bit formats do without this branch. What `run` last held is still valid, and gets a scale
    // of zero.
    const bool is_inside = contains(row, column);
    if ((kIsAny || kIsReordered || matrix_.bits() != 4) && !is_inside) return words;
    const float factor = kHasFactor ? matrix_.factor_of(run.row_scale) : 1;
    if constexpr (kFormat == Format::kCopied) {
      read_dense_words<16>(words.elements, run, row, column);
    } else if (matrix_.has_runs()) {
      float values[kCount];
      if constexpr (kIsReordered) {
        dequantize_reordered(values, run, row, column);
      } else if (matrix_.bits() > 8) {
        read_dense(values, run, row, column);
      } else {
        dequantize(values, run, is_inside);
      }
#pragma unroll
      for (int i = 0; i < kCount; i += kWordElements)
        words[i / kWordElements] = to_word(values[i] * factor, values[i + kWordElements - 1] * factor);
    } else if constexpr (kIsAny) {
      read_singly(words, row, column, factor);
    }
    return words;
  }

 private:
  __device__ bool contains(uint32_t row, uint32_t column) const {
    return (row < matrix_.rows()) & (column < matrix_.columns());
  }

  // Of a word's first and last element.
  __device__ static uint32_t to_word(float first, float last) {
    if constexpr (kWordElements == 1) {
      return __float_as_uint(last);
    } else {
      return narrow_pair<T>(first, last);
    }
  }

  __device__ __forceinline__ void dequantize(float (&values)[kCount], const FetchedRun& run,
                                             bool is_inside) const {
    float scales[2];
    scales[0] = matrix_.scale_of(run.groups[0]);
    if (!is_inside) scales[0] = 0;
    scales[1] = kHasTwoGroups && matrix_.has_small_groups() ? matrix_.scale_of(run.groups[1]) : scales[0];
    matrix_.template look_up<kCount>(values, run.words);
    if (matrix_.has_zero_points()) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const StoredGroup& group = run.groups[i / kLeastGroup];
        values[i] -= static_cast<float>(group.extra);
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] *= scales[i / kLeastGroup];
  }

  __device__ __forceinline__ void dequantize_reordered(float (&values)[kCount], const FetchedRun& run,
                                                       uint32_t row, uint32_t column) const {
    matrix_.template look_up<kCount>(values, run.words);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const StoredGroup group = matrix_.fetch_group(row, column + i);
      values[i] = (values[i] - static_cast<float>(group.extra)) * matrix_.scale_of(group);
    }
  }

  // The words past the matrix's last column stay as they are.
  template <int kBits>
  __device__ __forceinline__ void read_dense_words(uint32_t* words, const FetchedRun& run, uint32_t row,
                                                   uint32_t column) const {
    constexpr int kChunkWords = kChunkElements * kBits / 32;
    if constexpr (kKeepsDense) {
#pragma unroll
      for (int i = 0; i < kChunkWords; ++i) words[i] = run.words[i];
    } else {
      const uint8_t* start = matrix_.run_start(row, column);
#pragma unroll
      for (size_t chunk = 0; chunk < size_t{kCount / kChunkElements}; ++chunk) {
        if (column + static_cast<uint32_t>(chunk * kChunkElements) < matrix_.columns())
          load_words<kChunkWords>(&words[chunk * kChunkWords], &start[chunk * kBits]);
      }
    }
  }

  __device__ __forceinline__ void read_dense(float (&values)[kCount], const FetchedRun& run, uint32_t row,
                                             uint32_t column) const {
    uint32_t words[kCount] = {};
    if (matrix_.bits() == 32) {
      read_dense_words<32>(words, run, row, column);
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = __uint_as_float(words[i]);
      return;
    }
    read_dense_words<16>(words, run, row, column);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const uint32_t bits = words[i / 2] >> (i % 2 * 16);
      values[i] = matrix_.stored_type() == Type::kFloat16 ? widen_bits(bits, Type::kFloat16)
                                                          : widen_bits(bits, Type::kBFloat16);
    }
  }

  // The loop is not unrolled, and registers cannot be indexed, so each new word pushes the others down.
  __device__ __forceinline__ void read_singly(Words<T, kCount>& words, uint32_t row, uint32_t column,
                                              float factor) const {
    constexpr int kWords = kCount / kWordElements;
    float weight = 0;
#pragma unroll 1
    for (int i = 0; i < kCount; ++i) {
      const float before = weight;
      weight = column + i < matrix_.columns() ? matrix_.weight_at(row, column + i) * factor : 0;
      if ((i + 1) % kWordElements != 0) continue;
#pragma unroll
      for (int word = 0; word + 1 < kWords; ++word) words[word] = words[word + 1];
      words[kWords - 1] = to_word(before, weight);
    }
  }

  MatrixDecoder<kFormat> matrix_;
};

// Calls body(reader) with the reader for the matrix's format.
template <class T, int kCount, class Body>
__device__ __forceinline__ void with_reader(const PackedMatrix& matrix, const MatrixLayout& layout,
                                            int expert, const Body& body) {
  const auto read_as = [&](auto format) {
    if (layout.format != format()) return false;
    body(MatrixReader<T, kCount, decltype(format)::value>(matrix, layout, expert));
    return true;
  };
  if (read_as(FormatTag<Format::kFourBit>{})) return;
  // Float32 runs are for exactness and not for speed.
  if constexpr (sizeof(T) == 2) {
    if (read_as(FormatTag<Format::kFloat32>{}) || read_as(FormatTag<Format::kCopied>{}) ||
        read_as(FormatTag<Format::kScaledFourBit>{}) || read_as(FormatTag<Format::kMxfp4>{}))
      return;
  }
  if constexpr (sizeof(T) == 2 && kCount == kChunkElements) {
    if (read_as(FormatTag<Format::kReordered>{})) return;
  }
  body(MatrixReader<T, kCount>(matrix, layout, expert));
}

}  // namespace peftrun::kernels::cuda
