#pragma once

#include "kernels/api/ssd.hpp"
#include "kernels/cuda/chunks.cuh"

// What the kernels of Mamba-2's scan share, in the terms of its header. Only the states, or their gradients,
// pass through a sequence's chunks in turn, with a block for each tile of a state. All else gives a block one
// chunk of one batch of heads.
namespace peftrun::kernels::cuda {

static_assert(kSsdChunk == kTileSide);

// Shared memory has the matmul's stage, then vectors, then two squares, which a pass of states does not need.
struct SsdShared {
  static constexpr int kPitch = kTileSide + 8;
  static constexpr int kPassFloats = kStageFloats + 7 * kTileSide;
  static constexpr int kChunkFloats = kPassFloats + 2 * kTileSide * kPitch;

  __device__ static float* vector(int index) { return &block_memory[kStageFloats + index * kTileSide]; }
  __device__ static float* step() { return vector(0); }
  __device__ static float* decay() { return vector(1); }
  __device__ static float* from_start() { return vector(2); }  // a
  __device__ static float* to_end() { return vector(3); }      // e
  __device__ static float* writes() { return vector(4); }      // e * step
  __device__ static float* read_grads() { return vector(5); }
  __device__ static float* write_grads() { return vector(6); }

  __device__ static View<float> decays() { return {&block_memory[kPassFloats], kPitch}; }  // L
  __device__ static View<float> pairs() { return decays().from(kTileSide, 0); }
};

// One head's part of a chunk, in the call's arrays.
template <class T>
struct SsdHead {
  const SsdInputs& in;
  Chunk chunk;
  int64_t head;
  int64_t group;

  __device__ int head_size() const { return static_cast<int>(in.shape.head_size); }
  __device__ int state_size() const { return static_cast<int>(in.shape.state_size); }
  __device__ int64_t step_index(int token) const { return (chunk.first + token) * in.shape.heads + head; }

  // In an array of `width` columns, whose rows start with the heads.
  template <class U>
  __device__ View<U> head_in(U* array, int64_t width) const {
    return {array + chunk.first * width + head * in.shape.head_size, static_cast<int>(width)};
  }
  __device__ View<const T> x() const { return head_in(static_cast<const T*>(in.xbc), in.shape.xbc_width()); }
  __device__ View<const T> b() const { return group_rows(in.shape.x_width()); }
  __device__ View<const T> c() const { return group_rows(in.shape.x_width() + in.shape.b_width()); }

  // In an array like chunk_states. The data is null at a sequence's ends.
  template <class U>
  __device__ View<U> entering_in(U* states) const {
    return {chunk.is_first ? nullptr : states + in.state_after(chunk.first - kSsdChunk, head), head_size()};
  }
  template <class U>
  __device__ View<U> leaving_in(U* states) const {
    return {chunk.is_last ? nullptr : states + in.state_after(chunk.first, head), head_size()};
  }

  // Fills the shared vectors up to writes(), and L if `with_square`. It starts and ends with a barrier.
  __device__ void load_decays(bool with_square) const {
    const auto token = static_cast<int>(threadIdx.x);
    __syncthreads();
    if (token < chunk.count) {
      SsdShared::step()[token] = in.step[step_index(token)];
      SsdShared::decay()[token] = expf(SsdShared::step()[token] * in.rate[head]);
    }
    __syncthreads();
    if (token < chunk.count) {
      float before = 1;
      float after = 1;
      for (int row = 0; row < chunk.count; ++row) {
        const float decay = SsdShared::decay()[row];
        before *= row <= token ? decay : 1;
        after *= row > token ? decay : 1;
        if (with_square) SsdShared::decays().at(row, token) = row < token ? 0 : after;
      }
      SsdShared::from_start()[token] = before;
      SsdShared::to_end()[token] = after;
      SsdShared::writes()[token] = after * SsdShared::step()[token];
    }
    __syncthreads();
  }

  __device__ float whole_decay() const { return SsdShared::from_start()[chunk.count - 1]; }

  __device__ Tile cb() const {
    Tile dots(chunk.count, chunk.count);
    dots.add_product(c(), b().transposed(), state_size());
    return dots;
  }

 private:
  __device__ View<const T> group_rows(int64_t column) const {
    const int64_t width = in.shape.xbc_width();
    return {static_cast<const T*>(in.xbc) + chunk.first * width + column + group * in.shape.state_size,
            static_cast<int>(width)};
  }
};

// One tile of the state of one head of one sequence.
struct SsdStateTile {
  int sequence;
  int chunks;
  int head;
  int row;
  int column;

  __host__ __device__ static int64_t count(const SsdInputs& in) {
    return in.sequences * in.shape.heads * divide_up(in.shape.state_size, kTileSide) *
           divide_up(in.shape.head_size, kTileSide);
  }

  __device__ static SsdStateTile numbered(const SsdInputs& in, int64_t number) {
    const int64_t across = divide_up(in.shape.head_size, kTileSide);
    const int64_t tiles = across * divide_up(in.shape.state_size, kTileSide);
    const auto sequence = static_cast<int>(number / tiles / in.shape.heads);
    return {sequence,
            static_cast<int>(divide_up(in.boundaries[sequence + 1] - in.boundaries[sequence], kSsdChunk)),
            static_cast<int>(number / tiles % in.shape.heads),
            static_cast<int>(number % tiles / across * kTileSide),
            static_cast<int>(number % across * kTileSide)};
  }

  __device__ Tile zeros(const SsdInputs& in) const {
    return {tile_extent(in.shape.state_size, row), tile_extent(in.shape.head_size, column)};
  }

  template <class T>
  __device__ SsdHead<T> in_chunk(const SsdInputs& in, int index) const {
    const int group = head / (static_cast<int>(in.shape.heads) / static_cast<int>(in.shape.groups));
    return {in, Chunk::at(in, sequence, index), head, group};
  }
};

}  // namespace peftrun::kernels::cuda
