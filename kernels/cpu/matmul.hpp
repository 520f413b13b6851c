#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"

// Matmul and attention in float32. A GPU has its vendor's kernels for these; on the CPU, LibTorch's
// leave much of the processor idle. Strides are in elements, any size may be zero, and results do not depend
// on the number of threads.
namespace peftrun::kernels {

struct Matrix {
  const float* data;
  int64_t row_stride;
  int64_t column_stride = 1;

  Matrix from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// Where a matmul's result goes: it is multiplied by `scale`, and then replaces the values or is added to
// them.
struct Destination {
  float* data;
  int64_t row_stride;
  float scale = 1;
  bool accumulate = false;

  Destination from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column, row_stride, scale, accumulate};
  }
};

// A row of the result depends on that row of `left` alone, not on how many rows there are.
struct Matmul {
  Matrix left;   // [rows, depth]
  Matrix right;  // [depth, columns]
  Destination result;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

// Causal attention within each sequence. A query sees `window` keys, its own included. With a cap c above 0,
// a scaled score x stands for c tanh(x / c). A row of q, k or v holds its heads side by side.
struct Attend {
  Matrix q;                   // [tokens, heads * head_size]
  Matrix k;                   // [tokens, kv_heads * kv_pitch]
  Matrix v;                   // Likewise.
  const int32_t* boundaries;  // [sequences + 1], from 0.
  int64_t sequences;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
  float scale;
  int64_t window;  // Above 0.
  float cap;
  float* output;    // [tokens, heads * value_size]
  float* log_sums;  // [heads, tokens]: the logarithm of each softmax's denominator.
  const float* sinks =
      nullptr;  // [heads], or null: one more score, not capped, in each of a head's denominators.

  // Only latent attention sets these.
  int64_t value_size = head_size;
  int64_t kv_pitch = head_size;  // From one head to the next in a row of k or v.
  int64_t shared_size = 0;  // So many last features of a key are the same in all heads, and are not in k,
  Matrix shared_k{};        // but here: [tokens, shared_size].

  int64_t own_size() const { return head_size - shared_size; }
};

// The gradients of k and v are given for each query head, so that no two threads add to one; the caller sums
// those of a group.
struct AttendBackward {
  Attend forward;                  // Its results are read.
  const float* output_grad;        // Like the output.
  float* q_grad;                   // [tokens, heads * head_size]
  float* k_grad;                   // [tokens, heads * kv_pitch]
  float* v_grad;                   // Likewise.
  float* shared_k_grad = nullptr;  // [tokens, heads * shared_size]
};

// Whether the type has 16 bits, and the processor has instructions that multiply it.
bool cpu_multiplies_narrow(Type type);

// As cpu_backend() runs its kernels.
void run_on_cpu(const Matmul& call);
void run_on_cpu(const Attend& call);
void run_on_cpu(const AttendBackward& call);

}  // namespace peftrun::kernels
