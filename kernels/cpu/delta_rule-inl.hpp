// The gated delta rule, in the terms of its header. A thread takes one key head of one sequence, chunk by
// chunk, with all the value heads that share it.
#if defined(PEFTRUN_DELTA_RULE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_DELTA_RULE_INL
#undef PEFTRUN_DELTA_RULE_INL
#else
#define PEFTRUN_DELTA_RULE_INL
#endif

#include <algorithm>
#include <cmath>

#include "kernels/api/delta_rule.hpp"
#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/scratch_matrix-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// A smaller decay is far below a sum's rounding, and counts as 0. Subnormal numbers would slow the matmuls.
constexpr float kLeastDecay = 0x1p-40F;

// What a chunk has, whether it decays by head or by channel.
struct DeltaChunkBase {
  const DeltaInputs& in;
  int64_t key_size = in.shape.key_size;
  int64_t value_size = in.shape.value_size;
  float q_factor = 1 / std::sqrt(static_cast<float>(key_size));
  int64_t first = 0;  // Token.
  int64_t count = 0;

  // Of the key head.
  ScratchMatrix q, k;    // Scaled.
  ScratchMatrix qk, kk;  // Q Kᵀ and K Kᵀ, up to the diagonal.
  float* packed;         // For any transposed factor.
  float q_inverse_lengths[kDeltaChunk] = {};
  float k_inverse_lengths[kDeltaChunk] = {};

  // Of one value head.
  ScratchMatrix decays, solver, attention;  // Zero above the diagonal.
  ScratchMatrix residual, delta;            // V - a * K S, and Delta.
  float beta[kDeltaChunk] = {};
  float from_start[kDeltaChunk] = {};  // a

  DeltaChunkBase(const DeltaInputs& inputs, ScratchArena& arena)
      : in(inputs),
        q(arena.matrix(kDeltaChunk, key_size)),
        k(arena.matrix(kDeltaChunk, key_size)),
        qk(arena.matrix(kDeltaChunk, kDeltaChunk)),
        kk(arena.matrix(kDeltaChunk, kDeltaChunk)),
        packed(arena.floats(packed_floats(std::max(key_size, value_size), std::max(key_size, kDeltaChunk)))),
        decays(arena.matrix(kDeltaChunk, kDeltaChunk)),
        solver(arena.matrix(kDeltaChunk, kDeltaChunk)),
        attention(arena.matrix(kDeltaChunk, kDeltaChunk)),
        residual(arena.matrix(kDeltaChunk, value_size)),
        delta(arena.matrix(kDeltaChunk, value_size)) {}

  float to_end(int64_t token) const { return decays[count - 1][token]; }
  float whole_decay() const { return from_start[count - 1]; }
  int64_t gate(int64_t token, int64_t head) const { return (first + token) * in.shape.value_heads + head; }

  StoredRows rows_of(int64_t width, int64_t column, int64_t columns) const {
    return {in.type, first * width + column, width, count, columns};
  }
  StoredRows q_rows(int64_t key_head) const {
    return rows_of(in.shape.qkv_width(), key_head * key_size, key_size);
  }
  StoredRows k_rows(int64_t key_head) const { return q_rows(in.shape.key_heads + key_head); }
  StoredRows v_rows(int64_t head) const {
    return rows_of(in.shape.qkv_width(), 2 * in.shape.key_width() + head * value_size, value_size);
  }
  StoredRows output_rows(int64_t head) const {
    return rows_of(in.shape.value_width(), head * value_size, value_size);
  }
  StoredRows state_rows(int64_t start) const {
    return {Type::kFloat32, start, value_size, key_size, value_size};
  }

  // From the gradients of the scaled q and k, which it uses up.
  void store_key_grads(int64_t key_head, const ScratchMatrix& q_grad, const ScratchMatrix& k_grad,
                       void* array) const {
    for (int64_t i = 0; i < count; ++i) {
      through_unit_length(q_grad[i], q[i], q_inverse_lengths[i], q_factor);
      through_unit_length(k_grad[i], k[i], k_inverse_lengths[i], 1);
    }
    q_rows(key_head).store(q_grad, array);
    k_rows(key_head).store(k_grad, array);
  }

 protected:
  void load_unit_rows(int64_t first_token, int64_t end, int64_t key_head) {
    first = first_token;
    count = std::min(kDeltaChunk, end - first);
    q_rows(key_head).load(in.qkv, q);
    k_rows(key_head).load(in.qkv, k);
    for (int64_t i = 0; i < count; ++i) {
      q_inverse_lengths[i] = 1 / std::sqrt(row_dot(q[i], q[i], key_size) + kUnitLengthEpsilon);
      k_inverse_lengths[i] = 1 / std::sqrt(row_dot(k[i], k[i], key_size) + kUnitLengthEpsilon);
      scale_row(q[i], q_inverse_lengths[i] * q_factor, key_size);
      scale_row(k[i], k_inverse_lengths[i], key_size);
    }
  }

  // y = factor * x / |x|, so x's gradient is y's without its part along y, times factor / |x|.
  void through_unit_length(float* grad, const float* y, float inverse_length, float factor) const {
    add_to_row(grad, y, -row_dot(grad, y, key_size) / (factor * factor), key_size);
    scale_row(grad, inverse_length * factor, key_size);
  }

  // The solver without decay, by forward substitution. Since D[i, m] D[m, j] = D[i, j], D then multiplies it.
  void invert() {
    constexpr int64_t kVectors = kDeltaChunk / kLanes;
    for (int64_t i = 0; i < count; ++i) {
      Floats sums[kVectors];
      HWY_UNROLL(16)
      for (int64_t v = 0; v < kVectors; ++v)
        sums[v] =
            hn::IfThenElseZero(hn::Eq(hn::Iota(kFloats, v * kLanes), splat(static_cast<float>(i))), splat(1));
      for (int64_t m = 0; m < i; ++m) {
        const Floats factor = splat(kk[i][m] * beta[m]);
        HWY_UNROLL(16)
        for (int64_t v = 0; v < kVectors; ++v)
          sums[v] = hn::NegMulAdd(factor, hn::Load(kFloats, solver[m] + v * kLanes), sums[v]);
      }
      HWY_UNROLL(16)
      for (int64_t v = 0; v < kVectors; ++v) hn::Store(sums[v], kFloats, solver[i] + v * kLanes);
    }
  }
};

// What the two directions compute alike, for one chunk.
struct DeltaChunk : DeltaChunkBase {
  using DeltaChunkBase::DeltaChunkBase;

  // Moves to the chunk that starts at `first_token`, in a sequence that ends at `end`.
  void load_keys(int64_t first_token, int64_t end, int64_t key_head) {
    load_unit_rows(first_token, end, key_head);
    const Panels keys = pack(k.transposed(), key_size, count, packed);
    multiply_small(q.left(), keys, qk.set(), count, count, key_size, Triangle::kLowerResult);
    multiply_small(k.left(), keys, kk.set(), count, count, key_size, Triangle::kLowerResult);
  }

  // Computes all that belongs to a value head, which `state` enters with.
  void solve(int64_t head, const ScratchMatrix& state) {
    load_gates(head);
    invert();
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t column = 0; column < kDeltaChunk; column += kLanes) {
        const WholeVector at{column};
        const Floats decay = at.load(decays[i]);
        const auto is_seen = hn::Le(hn::Iota(kFloats, column), splat(static_cast<float>(i)));
        at.store(hn::Mul(at.load(solver[i]), decay), solver[i]);
        at.store(hn::IfThenElseZero(is_seen, hn::Mul(hn::Mul(at.load(qk[i]), decay), at.load(beta))),
                 attention[i]);
      }
    }
    v_rows(head).load(in.qkv, residual);
    multiply_small(k.left(), state.right(), delta.set(), count, value_size, key_size);
    for (int64_t i = 0; i < count; ++i) add_to_row(residual[i], delta[i], -from_start[i], value_size);
    multiply_small(solver.left(), residual.right(), delta.set(), count, value_size, count,
                   Triangle::kLowerLeft);
  }

  // Uses up `residual`.
  void store_output(int64_t head, const ScratchMatrix& state, void* array) const {
    multiply_small(q.left(), state.right(), residual.set(), count, value_size, key_size);
    for (int64_t i = 0; i < count; ++i) scale_row(residual[i], from_start[i], value_size);
    multiply_small(attention.left(), delta.right(), residual.add(), count, value_size, count,
                   Triangle::kLowerLeft);
    output_rows(head).store(residual, array);
  }

  // Uses up `delta`.
  void advance(const ScratchMatrix& state) const {
    for (int64_t i = 0; i < count; ++i) scale_row(delta[i], to_end(i) * beta[i], value_size);
    for (int64_t row = 0; row < key_size; ++row) scale_row(state[row], whole_decay(), value_size);
    multiply_small(k.transposed(), delta.right(), state.add(), key_size, value_size, count);
  }

 private:
  void load_gates(int64_t head) {
    const auto kept = [](float decay) { return decay < kLeastDecay ? 0 : decay; };
    for (int64_t i = 0; i < count; ++i) {
      const float decay = kept(std::exp(in.log_decay[gate(i, head)]));
      beta[i] = in.beta[gate(i, head)];
      from_start[i] = i == 0 ? decay : kept(from_start[i - 1] * decay);
      for (int64_t column = 0; column < kDeltaChunk; column += kLanes) {
        const WholeVector at{column};
        const Floats product = column < i ? hn::Mul(at.load(decays[i - 1]), splat(decay)) : splat(0);
        const Floats row = hn::IfThenZeroElse(hn::Lt(product, splat(kLeastDecay)), product);
        at.store(
            hn::IfThenElse(hn::Eq(hn::Iota(kFloats, column), splat(static_cast<float>(i))), splat(1), row),
            decays[i]);
      }
    }
  }
};

template <class Chunk>
class DeltaForward {
 public:
  DeltaForward(const DeltaRule& call, ScratchArena& arena)
      : call_(call),
        chunk_(call.in, arena),
        states_(arena.matrix(call.in.shape.group() * chunk_.key_size, chunk_.value_size)) {}

  void run(int64_t sequence, int64_t key_head) {
    const DeltaInputs& in = call_.in;
    const int64_t begin = in.boundaries[sequence];
    const int64_t end = in.boundaries[sequence + 1];
    for (int64_t first = begin; first < end; first += kDeltaChunk) {
      chunk_.load_keys(first, end, key_head);
      for (int64_t member = 0; member < in.shape.group(); ++member) {
        const int64_t head = key_head * in.shape.group() + member;
        const ScratchMatrix state = states_.from(member * chunk_.key_size);
        const StoredRows kept =
            chunk_.state_rows((sequence * in.shape.value_heads + head) * in.shape.state_size());
        if (first == begin && call_.states == nullptr) state.clear(chunk_.key_size);
        if (first == begin && call_.states != nullptr) kept.load(call_.states, state);
        chunk_.solve(head, state);
        chunk_.store_output(head, state, call_.output);
        if (first + kDeltaChunk < end) {
          chunk_.advance(state);
          chunk_.state_rows(in.state_after(first, head)).store(state, call_.chunk_states);
        } else if (call_.states != nullptr) {
          chunk_.advance(state);
          kept.store(state, call_.states);
        }
      }
    }
  }

 private:
  const DeltaRule& call_;
  Chunk chunk_;
  ScratchMatrix states_;  // Of the group's heads, one below the other.
};

template <class Direction, class Call>
void run_by_key_heads(const Call& call) {
  ScratchArena counted;
  const Direction sizing(call, counted);
  const int64_t heads = call.in.shape.key_heads;
  parallel_with_scratch(call.in.sequences * heads, counted.used(), [&](int64_t item, float* scratch) {
    ScratchArena arena(scratch);
    Direction(call, arena).run(item / heads, item % heads);
  });
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
