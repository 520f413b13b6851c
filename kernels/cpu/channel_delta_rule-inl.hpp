// A chunk of the delta rule with a decay for each channel, in the terms of its header.
#if defined(PEFTRUN_CHANNEL_DELTA_RULE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_CHANNEL_DELTA_RULE_INL
#undef PEFTRUN_CHANNEL_DELTA_RULE_INL
#else
#define PEFTRUN_CHANNEL_DELTA_RULE_INL
#endif

#include <algorithm>

#include "kernels/api/channel_delta_rule.hpp"
#include "kernels/cpu/delta_rule-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// Here `qk` and `kk` include D, and the base's decays are unused.
struct ChannelDeltaChunk : DeltaChunkBase {
  static constexpr int64_t kRowsAtOnce = 4;

  ScratchMatrix steps;                 // Each token's own decay.
  ScratchMatrix reading_q, reading_k;  // a * Q and a * K.
  ScratchMatrix writing_k;             // e * beta * K
  float* whole;                        // a[last]

  ChannelDeltaChunk(const DeltaInputs& inputs, ScratchArena& arena)
      : DeltaChunkBase(inputs, arena),
        steps(arena.matrix(kDeltaChunk, key_size)),
        reading_q(arena.matrix(kDeltaChunk, key_size)),
        reading_k(arena.matrix(kDeltaChunk, key_size)),
        writing_k(arena.matrix(kDeltaChunk, key_size)),
        whole(arena.floats(key_size)) {}

  int64_t padded_count() const { return hwy::DivCeil(count, kRowsAtOnce) * kRowsAtOnce; }
  StoredRows decay_rows(int64_t head) const {
    return {Type::kFloat32, gate(0, head) * key_size, in.shape.key_width(), count, key_size};
  }

  void load_keys(int64_t first_token, int64_t end, int64_t head) {
    load_unit_rows(first_token, end, head);
    decay_rows(head).load(in.log_decay, steps);
    for (int64_t i = 0; i < count; ++i) {
      beta[i] = in.beta[gate(i, head)];
      for_each_vector(key_size, [&](auto at) PEFTRUN_INLINE {
        at.store(unless_negligible(exp_of_nonpositive(at.load(steps[i]))), steps[i]);
      });
    }
    apply_decays();
    const int64_t padding = padded_count() - count;
    for (const ScratchMatrix& rows : {q, k, steps}) rows.from(count).clear(padding);
    for (int64_t column = 0; column < count; column += kLanes) multiply_pairs(column);
  }

  void solve(int64_t head, const ScratchMatrix& state) {
    invert();
    attention.clear(count);
    for (int64_t i = 0; i < count; ++i) {
      for_each_vector(i + 1, [&](auto at) PEFTRUN_INLINE {
        at.store(hn::Mul(at.load(qk[i]), at.load(beta)), attention[i]);
      });
    }
    v_rows(head).load(in.qkv, residual);
    multiply_small(reading_k.left(), state.right(), residual.add(-1), count, value_size, key_size);
    multiply_small(solver.left(), residual.right(), delta.set(), count, value_size, count,
                   Triangle::kLowerLeft);
  }

  void store_output(int64_t head, const ScratchMatrix& state, void* array) const {
    multiply_small(reading_q.left(), state.right(), residual.set(), count, value_size, key_size);
    multiply_small(attention.left(), delta.right(), residual.add(), count, value_size, count,
                   Triangle::kLowerLeft);
    output_rows(head).store(residual, array);
  }

  // Also of a state's gradient.
  void decay_state(const ScratchMatrix& state) const {
    for (int64_t row = 0; row < key_size; ++row) scale_row(state[row], whole[row], value_size);
  }
  void advance(const ScratchMatrix& state) const {
    decay_state(state);
    multiply_small(writing_k.transposed(), delta.right(), state.add(), key_size, value_size, count);
  }

 private:
  static HWY_INLINE Floats unless_negligible(Floats x) {
    return hn::IfThenZeroElse(hn::Lt(hn::Abs(x), splat(kLeastDecay)), x);
  }

  void apply_decays() const {
    for_each_vector(key_size, [&](auto at) PEFTRUN_INLINE {
      Floats since_start = splat(1);
      Floats until_end = splat(1);
      for (int64_t i = 0, j = count - 1; i < count; ++i, --j) {
        since_start = unless_negligible(hn::Mul(since_start, at.load(steps[i])));
        at.store(hn::Mul(since_start, at.load(q[i])), reading_q[i]);
        at.store(hn::Mul(since_start, at.load(k[i])), reading_k[i]);
        at.store(hn::Mul(hn::Mul(until_end, splat(beta[j])), at.load(k[j])), writing_k[j]);
        until_end = unless_negligible(hn::Mul(until_end, at.load(steps[j])));
      }
      at.store(since_start, whole);
    });
  }

  // One vector of the columns of `qk` and `kk`. With a key in each lane, no sum crosses the lanes. `packed`
  // keeps D * K for each channel, as it decays down the rows.
  void multiply_pairs(int64_t column) const {
    std::fill_n(packed, key_size * kLanes, 0.0F);
    for (int64_t row = column; row < count; row += kRowsAtOnce) {
      if (row < column + kLanes) {
        multiply_rows</*kOnDiagonal=*/true>(row, column);
      } else {
        multiply_rows</*kOnDiagonal=*/false>(row, column);
      }
    }
  }

  template <bool kOnDiagonal>
  void multiply_rows(int64_t row, int64_t column) const {
    const ScratchMatrix queries = q.from(row);
    const ScratchMatrix keys = k.from(row);
    const ScratchMatrix factors = steps.from(row);
    const Floats lanes = hn::Iota(kFloats, static_cast<float>(column - row));
    float* const running = packed;
    Floats by_q[kRowsAtOnce];
    Floats by_k[kRowsAtOnce];
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kRowsAtOnce; ++i) by_q[i] = by_k[i] = splat(0);
    for (int64_t channel = 0, channels = key_size; channel < channels; ++channel) {
      Floats decayed = hn::Load(kFloats, running + channel * kLanes);
      HWY_UNROLL(4)
      for (int64_t i = 0; i < kRowsAtOnce; ++i) {
        const Floats key = splat(keys[i][channel]);
        decayed = hn::Mul(decayed, splat(factors[i][channel]));
        // Two steps from kLeastDecay do not reach the subnormal numbers.
        if (i % 2 == 1) decayed = unless_negligible(decayed);
        if constexpr (kOnDiagonal)
          decayed = hn::IfThenElse(hn::Eq(lanes, splat(static_cast<float>(i))), key, decayed);
        by_q[i] = hn::MulAdd(splat(queries[i][channel]), decayed, by_q[i]);
        by_k[i] = hn::MulAdd(key, decayed, by_k[i]);
      }
      hn::Store(decayed, kFloats, running + channel * kLanes);
    }
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kRowsAtOnce; ++i) {
      hn::Store(by_q[i], kFloats, qk[row + i] + column);
      hn::Store(by_k[i], kFloats, kk[row + i] + column);
    }
  }
};

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
