// Attention for one head of one sequence at a time, by bands of queries. A band meets only the keys that it
// sees, and its scores are all that is held of the length x length matrix.
#if defined(PEFTRUN_ATTENTION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_ATTENTION_INL
#undef PEFTRUN_ATTENTION_INL
#else
#define PEFTRUN_ATTENTION_INL
#endif

#include <cmath>

#include "kernels/cpu/panels-inl.hpp"
#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/softmax-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

constexpr int64_t kBandQueries = 8 * kTileRows;

struct Head {
  Matrix q;  // [length, head_size] each.
  Matrix k;
  Matrix v;
  int64_t length;
  int64_t offset;  // Of its first value in the output, and in the gradients.
  float* log_sums;
  float sink;  // Minus infinity for none.

  static Head at(const Attend& call, int64_t item) {
    const int64_t head = item % call.heads;
    const int64_t kv_column = head / (call.heads / call.kv_heads) * call.head_size;
    const int64_t start = call.boundaries[item / call.heads];
    return {.q = call.q.from(start, head * call.head_size),
            .k = call.k.from(start, kv_column),
            .v = call.v.from(start, kv_column),
            .length = call.boundaries[item / call.heads + 1] - start,
            .offset = (start * call.heads + head) * call.head_size,
            .log_sums = call.log_sums + head * call.boundaries[call.sequences] + start,
            .sink = call.sinks == nullptr ? -INFINITY : call.sinks[head]};
  }
};

struct Band {
  int64_t first_query;
  int64_t queries;
  int64_t first_key;  // It starts a panel.
  int64_t keys;
  int64_t stride;  // Of its scores: an odd number of cache lines, so that rows fall in different sets.
  int64_t window;

  Band(int64_t first, int64_t length, int64_t seen_keys)
      : first_query(first),
        queries(std::min(kBandQueries, length - first)),
        first_key(std::max<int64_t>(0, first - seen_keys + 1) / kPanelColumns * kPanelColumns),
        keys(first + queries - first_key),
        stride(stride_for(keys)),
        window(seen_keys) {}

  static int64_t stride_for(int64_t keys) { return (hwy::DivCeil(keys, 16) | 1) * 16; }

  int64_t seen_count(int64_t row) const { return std::min(window, first_query + row + 1); }

  // Clears what the query does not see of its row, and returns the rest.
  float* seen_part(float* matrix, int64_t row) const {
    float* const values = matrix + row * stride;
    float* const end = values + first_query + row + 1 - first_key;
    std::fill(values, end - seen_count(row), 0.0F);
    std::fill(end, values + keys, 0.0F);
    return end - seen_count(row);
  }
};

// The sizes of the parts of a thread's memory: for a head's tokens in panels, and for a band's scores.
struct ScratchSizes {
  int64_t packed;
  int64_t scores;

  explicit ScratchSizes(const Attend& call) {
    int64_t longest = 0;
    for (int64_t i = 0; i < call.sequences; ++i)
      longest = std::max<int64_t>(longest, call.boundaries[i + 1] - call.boundaries[i]);
    packed = std::max(packed_floats(longest, call.head_size), packed_floats(call.head_size, longest));
    scores = kBandQueries * Band::stride_for(longest);
  }
};

inline void attend_head(const Attend& call, const Head& head, const ScratchSizes& sizes, float* scratch) {
  const int64_t size = call.head_size;
  const Panels keys = pack(head.k.transposed(), size, head.length, scratch);
  const Panels values = pack(head.v, head.length, size, scratch + sizes.packed);
  float* const scores = scratch + 2 * sizes.packed;
  const Destination output{call.output + head.offset, call.heads * size};
  const float cap = call.cap;

  for (int64_t first = 0; first < head.length; first += kBandQueries) {
    const Band band(first, head.length, call.window);
    multiply(head.q.from(first, 0), keys.from(0, band.first_key), {scores, band.stride, call.scale},
             band.queries, band.keys, size);
    float inverse_sums[kBandQueries];
    for (int64_t row = 0; row < band.queries; ++row) {
      float* const seen = band.seen_part(scores, row);
      const float max = std::max(capped_max(seen, band.seen_count(row), cap), head.sink);
      Floats sums = splat(0);
      for_each_vector(band.seen_count(row), [&](auto at) PEFTRUN_INLINE {
        const Floats term = exp_of_nonpositive(hn::Sub(capped(at.load(seen), cap).value, splat(max)));
        at.store(term, seen);
        sums = hn::Add(sums, at.fill_spare_lanes(term, 0));
      });
      const float sum = hn::ReduceSum(kFloats, sums) + std::exp(head.sink - max);
      inverse_sums[row] = 1 / sum;
      head.log_sums[first + row] = max + std::log(sum);
    }
    multiply({scores, band.stride}, values.from(band.first_key, 0), output.from(first, 0), band.queries, size,
             band.keys);
    for (int64_t row = 0; row < band.queries; ++row) {
      float* const sums = output.from(first + row, 0).data;
      for_each_vector(size, [&](auto at) PEFTRUN_INLINE {
        at.store(hn::Mul(at.load(sums), splat(inverse_sums[row])), sums);
      });
    }
  }
}

HWY_INLINE float dot(const float* a, const float* b, int64_t count) {
  Floats sums = splat(0);
  for_each_vector(count, [&](auto at) PEFTRUN_INLINE { sums = hn::MulAdd(at.load(a), at.load(b), sums); });
  return hn::ReduceSum(kFloats, sums);
}

// With weights p, a score's gradient is p (its weight's gradient - <output, output_grad>).
inline void attend_head_backward(const AttendBackward& call, const Head& head, const ScratchSizes& sizes,
                                 float* scratch) {
  const Attend& forward = call.forward;
  const int64_t size = forward.head_size;
  const int64_t width = forward.heads * size;
  const Panels keys_across = pack(head.k.transposed(), size, head.length, scratch);
  const Panels values_across = pack(head.v.transposed(), size, head.length, scratch + sizes.packed);
  const Panels keys = pack(head.k, head.length, size, scratch + 2 * sizes.packed);
  float* const band_scratch = scratch + 3 * sizes.packed;
  float* const weights = scratch + 4 * sizes.packed;
  float* const grads = weights + sizes.scores;
  const Matrix output{forward.output + head.offset, width};
  const Matrix output_grad{call.output_grad + head.offset, width};
  const Destination q_grad{call.q_grad + head.offset, width, forward.scale};
  const Destination k_grad{call.k_grad + head.offset, width, forward.scale, /*accumulate=*/true};
  const Destination v_grad{call.v_grad + head.offset, width, 1, /*accumulate=*/true};
  const float cap = forward.cap;

  for (int64_t first = 0; first < head.length; first += kBandQueries) {
    const Band band(first, head.length, forward.window);
    multiply(head.q.from(first, 0), keys_across.from(0, band.first_key),
             {weights, band.stride, forward.scale}, band.queries, band.keys, size);
    multiply(output_grad.from(first, 0), values_across.from(0, band.first_key), {grads, band.stride},
             band.queries, band.keys, size);
    for (int64_t row = 0; row < band.queries; ++row) {
      const int64_t token = first + row;
      std::fill_n(k_grad.from(token, 0).data, size, 0.0F);  // No earlier band saw this key.
      std::fill_n(v_grad.from(token, 0).data, size, 0.0F);
      float* const row_weights = band.seen_part(weights, row);
      float* const row_grads = band.seen_part(grads, row);
      const Floats log_sum = splat(head.log_sums[token]);
      const Floats mean_grad = splat(dot(output.from(token, 0).data, output_grad.from(token, 0).data, size));
      for_each_vector(band.seen_count(row), [&](auto at) PEFTRUN_INLINE {
        const Curve score = capped(at.load(row_weights), cap);
        const Floats weight = exp_of_nonpositive(hn::Sub(score.value, log_sum));
        at.store(weight, row_weights);
        at.store(hn::Mul(hn::Mul(weight, score.derivative), hn::Sub(at.load(row_grads), mean_grad)),
                 row_grads);
      });
    }
    multiply({grads, band.stride}, keys.from(band.first_key, 0), q_grad.from(first, 0), band.queries, size,
             band.keys);
    multiply(Matrix{grads, band.stride}.transposed(),
             pack(head.q.from(first, 0), band.queries, size, band_scratch), k_grad.from(band.first_key, 0),
             band.keys, size, band.queries);
    multiply(Matrix{weights, band.stride}.transposed(),
             pack(output_grad.from(first, 0), band.queries, size, band_scratch),
             v_grad.from(band.first_key, 0), band.keys, size, band.queries);
  }
}

inline void attend(const Attend& call) {
  const ScratchSizes sizes(call);
  parallel_with_scratch(
      call.sequences * call.heads, 2 * sizes.packed + sizes.scores,
      [&](int64_t item, float* scratch) { attend_head(call, Head::at(call, item), sizes, scratch); });
}

inline void attend_backward(const AttendBackward& call) {
  const Attend& forward = call.forward;
  const ScratchSizes sizes(forward);
  parallel_with_scratch(forward.sequences * forward.heads, 4 * sizes.packed + 2 * sizes.scores,
                        [&](int64_t item, float* scratch) {
                          attend_head_backward(call, Head::at(forward, item), sizes, scratch);
                        });
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
