#pragma once

#include "kernels/api/delta_rule.hpp"
#include "kernels/cuda/chunks.cuh"
#include "kernels/cuda/tiles.cuh"

// What the gated delta rule's kernels share, in the terms of its header. Only the scans over a sequence's
// chunks are serial, and they give a block one tile of a head's value columns. All else gives a block one
// chunk.
namespace peftrun::kernels::cuda {

static_assert(kDeltaChunk == kTileSide);

// Shared memory has the matmul's stage, then two squares, then vectors. A scan needs only the first square.
constexpr int kSquarePitch = kTileSide + 8;
constexpr int kSquareFloats = kTileSide * kSquarePitch;
enum class SharedVector { kQScales, kKScales, kBeta, kDecay, kReads, kWrites, kCount };
constexpr int kScanSharedFloats = kStageFloats + kSquareFloats;
constexpr int kChunkSharedFloats =
    kScanSharedFloats + kSquareFloats + static_cast<int>(SharedVector::kCount) * kTileSide;

__device__ inline View<float> shared_square(int index = 0) {
  return {&block_memory[kStageFloats + index * kSquareFloats], kSquarePitch};
}
__device__ inline float* shared_vector(SharedVector name) {
  return &block_memory[kStageFloats + 2 * kSquareFloats + static_cast<int>(name) * kTileSide];
}

constexpr int kMinScanBlocks = 1;  // On a multiprocessor. For two, ptxas would spill registers.

// A scan's block: one tile of one value head of one sequence.
struct ScanItem {
  int sequence;
  int chunks;
  int head;
  int column;
  int columns;

  __host__ __device__ static int64_t count(const DeltaInputs& in) {
    return in.sequences * in.shape.value_heads * divide_up(in.shape.value_size, kTileSide);
  }
  __device__ static ScanItem numbered(const DeltaInputs& in, int64_t number) {
    const int64_t tiles = divide_up(in.shape.value_size, kTileSide);
    const auto sequence = static_cast<int>(number / tiles / in.shape.value_heads);
    const int64_t length = in.boundaries[sequence + 1] - in.boundaries[sequence];
    const auto column = static_cast<int>(number % tiles * kTileSide);
    return {sequence, static_cast<int>(divide_up(length, kDeltaChunk)),
            static_cast<int>(number / tiles % in.shape.value_heads), column,
            tile_extent(in.shape.value_size, column)};
  }
};

// Stores (I + lower)^-1, by forward substitution. Four threads share a column, and each keeps every fourth
// row of it in `inverse`, so they need no barrier.
__device__ inline void invert(View<float> lower, View<float> inverse, int count, View<float> result) {
  constexpr int kParts = kBlockThreads / kTileSide;
  const int column = static_cast<int>(threadIdx.x) / kParts;
  const int part = static_cast<int>(threadIdx.x) % kParts;
  const int warp_column = static_cast<int>(threadIdx.x) / kWarpSize * (kWarpSize / kParts);
  if (warp_column >= count) return;
  for (int row = 0; row < count; ++row) {
    float sum = 0;
    if (row > warp_column) {
      for (int m = warp_column + part; m < row; m += kParts) sum += lower(row, m) * inverse(m, column);
      for (int distance = 1; distance < kParts; distance *= 2)
        sum += __shfl_xor_sync(kAllLanes, sum, distance);
    }
    if (row % kParts == part) result.at(row, column) = inverse.at(row, column) = row == column ? 1 : -sum;
  }
}

// One value head's part of a chunk, in the call's arrays and in the first shape.scratch() of its scratch
// memory.
template <class T>
struct ChunkHead {
  using Stored = T;

  const DeltaInputs& in;
  float* scratch;
  Chunk chunk;
  int64_t head;

  __device__ int key_size() const { return static_cast<int>(in.shape.key_size); }
  __device__ int value_size() const { return static_cast<int>(in.shape.value_size); }
  __device__ int64_t gate(int token) const { return (chunk.first + token) * in.shape.value_heads + head; }

  // In an array whose rows start as qkv's do.
  template <class U>
  __device__ View<U> q_in(U* array, int64_t width) const {
    // A GPU has no 64-bit division.
    const int key_head = static_cast<int>(head) * static_cast<int>(in.shape.key_heads) /
                         static_cast<int>(in.shape.value_heads);
    return {array + chunk.first * width + key_head * in.shape.key_size, static_cast<int>(width)};
  }
  template <class U>
  __device__ View<U> k_in(U* array, int64_t width) const {
    return q_in(array + in.shape.key_width(), width);
  }
  template <class U>
  __device__ View<U> v_in(U* array, int64_t width) const {
    return {array + chunk.first * width + 2 * in.shape.key_width() + head * in.shape.value_size,
            static_cast<int>(width)};
  }
  // In an array like the output.
  template <class U>
  __device__ View<U> output_in(U* array) const {
    return {array + gate(0) * in.shape.value_size, static_cast<int>(in.shape.value_width())};
  }
  // In an array like chunk_states. The data is null at a sequence's ends.
  template <class U>
  __device__ View<U> entering_in(U* states) const {
    return {chunk.is_first ? nullptr : states + in.state_after(chunk.first - kDeltaChunk, head),
            value_size()};
  }
  template <class U>
  __device__ View<U> leaving_in(U* states) const {
    return {chunk.is_last ? nullptr : states + in.state_after(chunk.first, head), value_size()};
  }

  __device__ View<const T> q() const { return q_in(static_cast<const T*>(in.qkv), in.shape.qkv_width()); }
  __device__ View<const T> k() const { return k_in(static_cast<const T*>(in.qkv), in.shape.qkv_width()); }
  __device__ View<const T> v() const { return v_in(static_cast<const T*>(in.qkv), in.shape.qkv_width()); }

  // What prepare_chunks leaves. The vectors apply to q and k as they are stored, so include their scales.
  __device__ View<float> solver() const { return {part(0, kTileSide), kTileSide}; }
  __device__ View<float> attention() const { return {part(kTileSide, kTileSide), kTileSide}; }
  __device__ float* from_start() const { return part(2 * kTileSide, 1); }    // a
  __device__ float* q_reads() const { return part(2 * kTileSide + 1, 1); }   // a
  __device__ float* k_reads() const { return part(2 * kTileSide + 2, 1); }   // a
  __device__ float* k_writes() const { return part(2 * kTileSide + 3, 1); }  // e * beta
  __device__ float whole_decay(int /*key*/ = 0) const { return from_start()[chunk.count - 1]; }
  // What those three apply to.
  __device__ View<const T> reading_q() const { return q(); }
  __device__ View<const T> reading_k() const { return k(); }
  __device__ View<const T> writing_k() const { return k(); }

  // One tile of Delta's columns. It uses the first square.
  template <class Keys, class State>
  __device__ Tile delta(Keys reading, State entering, int column, int columns) const {
    Tile read(chunk.count, columns);
    if (entering.data != nullptr) read.add_product(reading, entering.from(0, column), key_size());
    const View<const T> values = v().from(0, column);
    const float* const reads = k_reads();
    read.for_each([&](const Element& e) {
      shared_square().at(e.row, e.column) = values(e.row, e.column) - reads[e.row] * read[e];
    });
    Tile result(chunk.count, columns);
    result.add_product(solver(), shared_square(), chunk.count);
    return result;
  }

  // Fills the shared vectors up to kBeta. No barrier follows.
  __device__ void load_token_factors() const {
    load_scales(q(), rsqrtf(static_cast<float>(key_size())), shared_vector(SharedVector::kQScales));
    load_scales(k(), 1, shared_vector(SharedVector::kKScales));
    if (const auto token = static_cast<int>(threadIdx.x); token < chunk.count)
      shared_vector(SharedVector::kBeta)[token] = in.beta[gate(token)];
  }

  // Also fills kDecay, and the second square with D.
  __device__ void load_gates() const {
    load_token_factors();
    float* const decay = shared_vector(SharedVector::kDecay);
    const auto token = static_cast<int>(threadIdx.x);
    if (token < chunk.count) decay[token] = expf(in.log_decay[gate(token)]);
    __syncthreads();
    float product = 1;
    for (int row = 0; row < chunk.count && token < chunk.count; ++row) {
      if (row > token) product *= decay[row];
      shared_square(1).at(row, token) = row < token ? 0 : product;
    }
    __syncthreads();
  }

 private:
  // Of an array [value_heads, tokens, width], which follows `before` floats for each head and token.
  __device__ float* part(int before, int width) const {
    return scratch + before * in.shape.value_heads * in.tokens + (head * in.tokens + chunk.first) * width;
  }

  // Each row's factor / length.
  __device__ void load_scales(View<const T> x, float factor, float* scales) const {
    for (int first = 0; first < chunk.count; first += kRowThreads) {
      const int row = first + first_tile_row() / kThreadSide;
      float squares = 0;
      for (int column = place_in_row(); column < key_size() && row < chunk.count; column += kRowThreads)
        squares += x(row, column) * x(row, column);
      squares = row_sum(squares);
      if (place_in_row() == 0) scales[row] = factor * rsqrtf(squares + kUnitLengthEpsilon);
    }
  }
};

// Computes into `scratch` all that does not depend on the state.
void prepare_chunks(const Queue& queue, const DeltaInputs& in, float* scratch);

}  // namespace peftrun::kernels::cuda
