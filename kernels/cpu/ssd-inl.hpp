// Mamba-2's scan, in the terms of its header. A thread takes one batch of heads of one sequence, chunk by
// chunk.
#if defined(PEFTRUN_SSD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_SSD_INL
#undef PEFTRUN_SSD_INL
#else
#define PEFTRUN_SSD_INL
#endif

#include <algorithm>
#include <cmath>

#include "kernels/api/ssd.hpp"
#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/scratch_matrix-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// What the two directions compute alike, for one chunk.
struct SsdChunk {
  const SsdInputs& in;
  int64_t head_size = in.shape.head_size;
  int64_t state_size = in.shape.state_size;
  int64_t first = 0;  // Token.
  int64_t count = 0;

  // Of the group.
  ScratchMatrix b, c;
  ScratchMatrix cb;  // C Bᵀ, zero above the diagonal.
  float* packed;     // For any transposed factor.

  // Of one head.
  ScratchMatrix x;
  ScratchMatrix decays, mixing;  // L, and L * C Bᵀ.
  float step[kSsdChunk] = {};
  float from_start[kSsdChunk] = {};  // a

  SsdChunk(const SsdInputs& inputs, ScratchArena& arena)
      : in(inputs),
        b(arena.matrix(kSsdChunk, state_size)),
        c(arena.matrix(kSsdChunk, state_size)),
        cb(arena.matrix(kSsdChunk, kSsdChunk)),
        packed(arena.floats(packed_floats(std::max(state_size, head_size), std::max(state_size, kSsdChunk)))),
        x(arena.matrix(kSsdChunk, head_size)),
        decays(arena.matrix(kSsdChunk, kSsdChunk)),
        mixing(arena.matrix(kSsdChunk, kSsdChunk)) {}

  float to_end(int64_t token) const { return decays[count - 1][token]; }
  float whole_decay() const { return from_start[count - 1]; }
  int64_t step_index(int64_t token, int64_t head) const { return (first + token) * in.shape.heads + head; }

  // In an array of `width` columns, whose rows start with the heads.
  StoredRows head_rows(int64_t width, int64_t head) const {
    return {in.type, first * width + head * head_size, width, count, head_size};
  }
  StoredRows state_rows(int64_t start) const {
    return {Type::kFloat32, start, head_size, state_size, head_size};
  }

  // Moves to the chunk that starts at `first_token`, in a sequence that ends at `end`.
  void load_group(int64_t first_token, int64_t end, int64_t group) {
    first = first_token;
    count = std::min(kSsdChunk, end - first);
    const int64_t width = in.shape.xbc_width();
    const int64_t start = first * width + in.shape.x_width() + group * state_size;
    StoredRows{in.type, start, width, count, state_size}.load(in.xbc, b);
    StoredRows{in.type, start + in.shape.b_width(), width, count, state_size}.load(in.xbc, c);
    multiply_small(c.left(), pack(b.transposed(), state_size, count, packed), cb.set(), count, count,
                   state_size, Triangle::kLowerResult);
    for (int64_t i = 0; i < count; ++i) std::fill(cb[i] + i + 1, cb[i] + kSsdChunk, 0.0F);
  }

  void load_head(int64_t head) {
    // A smaller decay is far below a sum's rounding, and subnormal numbers would slow the matmuls.
    constexpr float kLeast = 0x1p-40F;
    head_rows(in.shape.xbc_width(), head).load(in.xbc, x);
    float factors[kSsdChunk];
    float product = 1;
    for (int64_t i = 0; i < count; ++i) {
      step[i] = in.step[step_index(i, head)];
      factors[i] = std::exp(step[i] * in.rate[head]);
      product *= factors[i];
      from_start[i] = product = product < kLeast ? 0 : product;
    }
    for (int64_t column = 0; column < kSsdChunk; column += kLanes) {
      const WholeVector at{column};
      Floats row = splat(0);
      for (int64_t i = 0; i < count; ++i) {
        row = hn::Mul(row, splat(factors[i]));
        row = hn::IfThenElse(hn::Eq(hn::Iota(kFloats, column), splat(static_cast<float>(i))), splat(1),
                             hn::IfThenZeroElse(hn::Lt(row, splat(kLeast)), row));
        at.store(row, decays[i]);
        at.store(hn::Mul(row, at.load(cb[i])), mixing[i]);
      }
    }
  }
};

class SsdForward {
 public:
  SsdForward(const SsdScan& call, ScratchArena& arena)
      : call_(call),
        chunk_(call.in, arena),
        states_(arena.matrix(kSsdBatchHeads * chunk_.state_size, chunk_.head_size)),
        output_(arena.matrix(kSsdChunk, chunk_.head_size)) {}

  void run(int64_t sequence, int64_t batch) {
    const SsdInputs& in = call_.in;
    const HeadBatch heads = in.shape.batch(batch);
    const int64_t begin = in.boundaries[sequence];
    const int64_t end = in.boundaries[sequence + 1];
    const bool resumes = call_.states != nullptr;
    for (int64_t first = begin; first < end; first += kSsdChunk) {
      chunk_.load_group(first, end, heads.group);
      for (int64_t head = heads.first; head < heads.end; ++head) {
        const int64_t kept = (sequence * in.shape.heads + head) * in.shape.head_state();
        chunk_.load_head(head);
        if (resumes && end - begin == 1) {
          decode(head, call_.states + kept);
          continue;
        }
        const ScratchMatrix state = states_.from((head - heads.first) * chunk_.state_size);
        if (first == begin && resumes) chunk_.state_rows(kept).load(call_.states, state);
        const bool has_state = first > begin || resumes;
        store_output(head, has_state ? &state : nullptr);

        const bool is_last = first + kSsdChunk >= end;
        if (!is_last || resumes) advance(state, has_state);
        if (is_last && resumes) chunk_.state_rows(kept).store(state, call_.states);
        if (!is_last && call_.chunk_states != nullptr)
          chunk_.state_rows(in.state_after(first, head)).store(state, call_.chunk_states);
      }
    }
  }

 private:
  // Leaves step * X in place of X.
  void store_output(int64_t head, const ScratchMatrix* state) const {
    const SsdChunk& k = chunk_;
    if (state != nullptr) {
      multiply_small(k.c.left(), state->right(), output_.set(), k.count, k.head_size, k.state_size);
    } else {
      output_.clear(k.count);
    }
    for (int64_t i = 0; i < k.count; ++i) {
      scale_row(output_[i], k.from_start[i], k.head_size);
      add_to_row(output_[i], k.x[i], k.in.skip[head], k.head_size);
      scale_row(k.x[i], k.step[i], k.head_size);
    }
    multiply_small(k.mixing.left(), k.x.right(), output_.add(), k.count, k.head_size, k.count,
                   Triangle::kLowerLeft);
    k.head_rows(k.in.shape.x_width(), head).store(output_, call_.output);
  }

  void advance(const ScratchMatrix& state, bool has_state) const {
    const SsdChunk& k = chunk_;
    for (int64_t i = 0; i < k.count; ++i) scale_row(k.x[i], k.to_end(i), k.head_size);
    for (int64_t row = 0; row < k.state_size && has_state; ++row)
      scale_row(state[row], k.whole_decay(), k.head_size);
    multiply_small(k.b.transposed(), k.x.right(), has_state ? state.add() : state.set(), k.state_size,
                   k.head_size, k.count);
  }

  // One token needs only one pass over the state, where that lies.
  void decode(int64_t head, float* state) const {
    const SsdChunk& k = chunk_;
    const Floats decay = splat(k.whole_decay());
    for_each_vector(k.head_size, [&](auto at) PEFTRUN_INLINE {
      const Floats written = hn::Mul(at.load(k.x[0]), splat(k.step[0]));
      Floats sum = hn::Mul(at.load(k.x[0]), splat(k.in.skip[head]));
      for (int64_t row = 0; row < k.state_size; ++row) {
        float* const values = state + row * k.head_size;
        const Floats next = hn::MulAdd(written, splat(k.b[0][row]), hn::Mul(at.load(values), decay));
        at.store(next, values);
        sum = hn::MulAdd(next, splat(k.c[0][row]), sum);
      }
      at.store(sum, output_[0]);
    });
    k.head_rows(k.in.shape.x_width(), head).store(output_, call_.output);
  }

  const SsdScan& call_;
  SsdChunk chunk_;
  ScratchMatrix states_;  // Of the batch's heads, one below the other.
  ScratchMatrix output_;
};

template <class Direction, class Call>
void run_by_head_batches(const Call& call) {
  ScratchArena sizes;
  const Direction counted(call, sizes);
  const int64_t batches = call.in.shape.batches();
  parallel_with_scratch(call.in.sequences * batches, sizes.used(), [&](int64_t item, float* scratch) {
    ScratchArena arena(scratch);
    Direction(call, arena).run(item / batches, item % batches);
  });
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
