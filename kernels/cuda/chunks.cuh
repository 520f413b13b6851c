#pragma once

#include "kernels/cuda/tiles.cuh"

// What the recurrences' kernels share.
namespace peftrun::kernels::cuda {

// Up to kTileSide tokens of one sequence. `Inputs` has a call's boundaries, sequences and tokens.
struct Chunk {
  int first;  // Token.
  int count;
  bool is_first;  // In its sequence.
  bool is_last;

  template <class Inputs>
  __device__ static Chunk at(const Inputs& in, int64_t sequence, int index) {
    const int first = in.boundaries[sequence] + index * kTileSide;
    const int end = in.boundaries[sequence + 1];
    return {first, tile_extent(end, first), index == 0, first + kTileSide >= end};
  }

  // A sequence's chunks are numbered from its first token / kTileSide + its own number, which needs no
  // running sum. A number that falls between two sequences gives a count of at most 0.
  template <class Inputs>
  __host__ __device__ static int64_t numbers(const Inputs& in) {
    return in.tokens / kTileSide + in.sequences;
  }
  template <class Inputs>
  __device__ static int64_t first_number(const Inputs& in, int64_t sequence) {
    return in.boundaries[sequence] / kTileSide + sequence;
  }
  template <class Inputs>
  __device__ static int64_t sequence_of(const Inputs& in, int64_t number) {
    int64_t sequence = 0;
    for (int64_t count = in.sequences; count > 1; count -= count / 2) {
      if (first_number(in, sequence + count / 2) <= number) sequence += count / 2;
    }
    return sequence;
  }
  template <class Inputs>
  __device__ static Chunk numbered(const Inputs& in, int64_t number) {
    const int64_t sequence = sequence_of(in, number);
    return at(in, sequence, static_cast<int>(number - first_number(in, sequence)));
  }
};

// Calls `launch` with a value of the element type.
template <class Launch>
void with_element(Type type, const Launch& launch) {
  if (type == Type::kFloat32) return launch(float{});
  if (type == Type::kBFloat16) return launch(__nv_bfloat16{});
  launch(__half{});
}

}  // namespace peftrun::kernels::cuda
