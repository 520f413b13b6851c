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
  Matrix q;  // Each has `length` rows.
  Matrix k;
  Matrix shared_k;
  Matrix v;
  int64_t length;
  int64_t index;  // Of its first row, among [tokens, heads].
  float* log_sums;
  float sink;  // Minus infinity for none.

  static Head at(const Attend& call, int64_t item) {
    const int64_t head = item % call.heads;
    const int64_t kv_column = head / (call.heads / call.kv_heads) * call.kv_pitch;
    const int64_t start = call.boundaries[item / call.heads];
    return {.q = call.q.from(start, head * call.head_size),
            .k = call.k.from(start, kv_column),
            .shared_k = call.shared_k.from(start, 0),
            .v = call.v.from(start, kv_column),
            .length = call.boundaries[item / call.heads + 1] - start,
            .index = start * call.heads + head,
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
    packed = std::max({packed_floats(longest, call.own_size()) + packed_floats(longest, call.shared_size),
                       packed_floats(longest, call.value_size),
                       packed_floats(std::max(call.head_size, call.value_size), longest)});
    scores = kBandQueries * Band::stride_for(longest);
  }
};

// A head's keys in panels, across which its queries are multiplied.
class KeysAcross {
 public:
  KeysAcross(const Attend& call, const Head& head, float* scratch)
      : call_(call),
        q_(head.q),
        own_(pack(head.k.transposed(), call.own_size(), head.length, scratch)),
        shared_(pack(head.shared_k.transposed(), call.shared_size, head.length,
                     scratch + packed_floats(call.own_size(), head.length))) {}

  void score(const Band& band, float* scores) const {
    multiply(q_.from(band.first_query, 0), own_.from(0, band.first_key), {scores, band.stride, call_.scale},
             band.queries, band.keys, call_.own_size());
    if (call_.shared_size == 0) return;
    multiply(q_.from(band.first_query, call_.own_size()), shared_.from(0, band.first_key),
             {scores, band.stride, call_.scale, /*accumulate=*/true}, band.queries, band.keys,
             call_.shared_size);
  }

 private:
  const Attend& call_;
  Matrix q_;
  Panels own_;
  Panels shared_;
};

inline void attend_head(const Attend& call, const Head& head, const ScratchSizes& sizes, float* scratch) {
  const int64_t size = call.value_size;
  const KeysAcross keys(call, head, scratch);
  const Panels values = pack(head.v, head.length, size, scratch + sizes.packed);
  float* const scores = scratch + 2 * sizes.packed;
  const Destination output{call.output + head.index * size, call.heads * size};
  const float cap = call.cap;

  for (int64_t first = 0; first < head.length; first += kBandQueries) {
    const Band band(first, head.length, call.window);
    keys.score(band, scores);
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

// The gradients of some features of a head's queries and keys.
struct FeatureGrads {
  int64_t size;
  Matrix q;
  Panels keys;
  Destination q_grad;
  Destination k_grad;

  // `grads` are those of the band's scores.
  void add(const Band& band, const Matrix& grads, float* scratch) const {
    if (size == 0) return;
    const int64_t first = band.first_query;
    for (int64_t token = first; token < first + band.queries; ++token)
      std::fill_n(k_grad.from(token, 0).data, size, 0.0F);  // No earlier band saw this key.
    multiply(grads, keys.from(band.first_key, 0), q_grad.from(first, 0), band.queries, size, band.keys);
    multiply(grads.transposed(), pack(q.from(first, 0), band.queries, size, scratch),
             k_grad.from(band.first_key, 0), band.keys, size, band.queries);
  }

  // Of the features from `first` on. `k_grads` has `pitch` values for each token and head.
  static FeatureGrads of(const AttendBackward& call, const Head& head, int64_t first, int64_t size,
                         const Matrix& k, float* k_grads, int64_t pitch, float* scratch) {
    const Attend& forward = call.forward;
    return {size,
            head.q.from(0, first),
            pack(k, head.length, size, scratch),
            {call.q_grad + head.index * forward.head_size + first, forward.heads * forward.head_size,
             forward.scale},
            {k_grads + head.index * pitch, forward.heads * pitch, forward.scale, /*accumulate=*/true}};
  }
};

// With weights p, a score's gradient is p (its weight's gradient - <output, output_grad>).
inline void attend_head_backward(const AttendBackward& call, const Head& head, const ScratchSizes& sizes,
                                 float* scratch) {
  const Attend& forward = call.forward;
  const int64_t size = forward.value_size;
  const int64_t own_size = forward.own_size();
  const KeysAcross keys_across(forward, head, scratch);
  const Panels values_across = pack(head.v.transposed(), size, head.length, scratch + sizes.packed);
  float* const key_scratch = scratch + 2 * sizes.packed;
  const auto own =
      FeatureGrads::of(call, head, 0, own_size, head.k, call.k_grad, forward.kv_pitch, key_scratch);
  const auto shared =
      FeatureGrads::of(call, head, own_size, forward.shared_size, head.shared_k, call.shared_k_grad,
                       forward.shared_size, key_scratch + packed_floats(head.length, own_size));
  float* const band_scratch = scratch + 3 * sizes.packed;
  float* const weights = scratch + 4 * sizes.packed;
  float* const grads = weights + sizes.scores;
  const Matrix output{forward.output + head.index * size, forward.heads * size};
  const Matrix output_grad{call.output_grad + head.index * size, forward.heads * size};
  const Destination v_grad{call.v_grad + head.index * forward.kv_pitch, forward.heads * forward.kv_pitch, 1,
                           /*accumulate=*/true};
  const float cap = forward.cap;

  for (int64_t first = 0; first < head.length; first += kBandQueries) {
    const Band band(first, head.length, forward.window);
    keys_across.score(band, weights);
    multiply(output_grad.from(first, 0), values_across.from(0, band.first_key), {grads, band.stride},
             band.queries, band.keys, size);
    for (int64_t row = 0; row < band.queries; ++row) {
      const int64_t token = first + row;
      std::fill_n(v_grad.from(token, 0).data, size, 0.0F);  // No earlier band saw this value.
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
    own.add(band, {grads, band.stride}, band_scratch);
    shared.add(band, {grads, band.stride}, band_scratch);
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
