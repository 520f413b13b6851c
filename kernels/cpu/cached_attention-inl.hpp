// Attention over the caches of generation. An item is one key head of one sequence.
#if defined(PEFTRUN_CACHED_ATTENTION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PEFTRUN_CACHED_ATTENTION_INL
#undef PEFTRUN_CACHED_ATTENTION_INL
#else
#define PEFTRUN_CACHED_ATTENTION_INL
#endif

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/api/cached_attention.hpp"
#include "kernels/cpu/curves-inl.hpp"
#include "kernels/cpu/parallel.hpp"

HWY_BEFORE_NAMESPACE();
namespace peftrun::kernels::HWY_NAMESPACE {

// Copies a head of the token in `row`. It rotates the first 2 * pairs features, and rounds them to T.
template <class T, class To>
HWY_NOINLINE void copy_head(const Heads& heads, int64_t row, int64_t head, int64_t size,
                            const NewTokens& angles, int64_t pairs, To* to) {
  const T* from = static_cast<const T*>(heads.data) + row * heads.stride + head * size;
  for_each_vector(pairs, [&](auto at) PEFTRUN_INLINE {
    const Floats cos = at.load(angles.cos + row * pairs);
    const Floats sin = at.load(angles.sin + row * pairs);
    const Floats a = at.load(from);
    const Floats b = at.load(from + pairs);
    at.store(widen(narrow<T>(hn::NegMulAdd(b, sin, hn::Mul(a, cos)))), to);
    at.store(widen(narrow<T>(hn::MulAdd(a, sin, hn::Mul(b, cos)))), to + pairs);
  });
  for_each_vector(size - 2 * pairs,
                  [&](auto at) PEFTRUN_INLINE { at.store(at.load(from + 2 * pairs), to + 2 * pairs); });
}

template <class T>
void cache_token(const KeyValuePages& cache, const NewTokens& tokens, int64_t row, int64_t head, T* key) {
  copy_head<T>(tokens.keys, row, head, cache.head_size, tokens, tokens.pairs, key);
  if (!cache.keys_are_values)
    copy_head<T>(tokens.values, row, head, cache.head_size, tokens, 0, key + cache.key_to_value());
}

template <class T>
void compute(const FillCaches call, int64_t begin, int64_t end) {
  for (int64_t item = begin; item < end; ++item) {
    const int64_t sequence = item / call.cache.kv_heads;
    const int64_t head = item % call.cache.kv_heads;
    const int64_t first_row = call.boundaries[sequence];
    const int64_t length = call.boundaries[sequence + 1] - first_row;
    for (int64_t slot = 0; slot < std::min(length, call.cache.room()); ++slot) {
      cache_token(call.cache, call.tokens, first_row + call.position_in(slot, length), head,
                  call.cache.key<T>(sequence, head, slot));
    }
  }
}

// One query's softmax, which takes the keys a page at a time. It views a thread's scratch.
class RunningQuery {
 public:
  static int64_t floats(int64_t size) { return 2 * size + 2; }

  RunningQuery(float* scratch, int64_t size)
      : size_(size), query_(scratch), values_(scratch + size), max_(scratch[2 * size]), sum_((&max_)[1]) {}

  float* query() const { return query_; }

  void start(const float* sink) const {
    std::fill_n(values_, size_, 0.0F);
    max_ = sink != nullptr ? *sink : std::numeric_limits<float>::lowest();
    sum_ = sink != nullptr ? 1 : 0;
  }

  // keys and values: [count, size], with at most kPageTokens rows.
  template <class T>
  void add(const T* keys, const T* values, int64_t count, float scale, float cap) const {
    float weights[kPageTokens];
    int64_t key = 0;
    for (; key + 4 <= count; key += 4) score<4>(keys + key * size_, weights + key);
    for (; key < count; ++key) score<1>(keys + key * size_, weights + key);
    const float rescale = exponentiate(weights, count, scale, cap);

    int64_t column = 0;
    for (; column + 4 * kLanes <= size_; column += 4 * kLanes)
      add_values<4>(WholeVector{column}, values, values_, weights, count, rescale);
    for_each_vector(size_ - column, [&](auto at) PEFTRUN_INLINE {
      add_values<1>(at, values + column, values_ + column, weights, count, rescale);
    });
  }

  template <class T>
  void finish(T* output) const {
    for_each_vector(
        size_, [&](auto at) PEFTRUN_INLINE { at.store(hn::Div(at.load(values_), splat(sum_)), output); });
  }

 private:
  template <int kKeys, class T>
  HWY_INLINE void score(const T* keys, float* dots) const {
    Floats sums[kKeys];
    HWY_UNROLL(4)
    for (Floats& sum : sums) sum = splat(0);
    for_each_vector(size_, [&](auto at) PEFTRUN_INLINE {
      const Floats query = at.load(query_);
      HWY_UNROLL(4)
      for (int i = 0; i < kKeys; ++i) sums[i] = hn::MulAdd(query, at.load(keys + i * size_), sums[i]);
    });
    HWY_UNROLL(4)
    for (int i = 0; i < kKeys; ++i) dots[i] = hn::ReduceSum(kFloats, sums[i]);
  }

  // Turns dot products into weights. Returns the factor for what was summed under the old maximum.
  HWY_INLINE float exponentiate(float* weights, int64_t count, float scale, float cap) const {
    Floats largest = splat(max_);
    for_each_vector(count, [&](auto at) PEFTRUN_INLINE {
      const Floats scores = capped(hn::Mul(at.load(weights), splat(scale)), cap).value;
      at.store(scores, weights);
      largest = hn::Max(largest, at.fill_spare_lanes(scores, max_));
    });
    const float max = hn::ReduceMax(kFloats, largest);
    Floats sum = splat(0);
    for_each_vector(count, [&](auto at) PEFTRUN_INLINE {
      const Floats weight = exp_of_nonpositive(hn::Sub(at.load(weights), splat(max)));
      at.store(weight, weights);
      sum = hn::Add(sum, at.fill_spare_lanes(weight, 0));
    });
    const float rescale = hn::GetLane(exp_of_nonpositive(splat(max_ - max)));
    sum_ = sum_ * rescale + hn::ReduceSum(kFloats, sum);
    max_ = max;
    return rescale;
  }

  template <int kVectors, class Columns, class T>
  HWY_INLINE void add_values(Columns at, const T* values, float* totals, const float* weights, int64_t count,
                             float rescale) const {
    Floats sums[kVectors];
    HWY_UNROLL(4)
    for (Floats& sum : sums) sum = splat(0);
    for (int64_t key = 0; key < count; ++key, values += size_) {
      HWY_UNROLL(4)
      for (int i = 0; i < kVectors; ++i)
        sums[i] = hn::MulAdd(splat(weights[key]), at.load(values + i * kLanes), sums[i]);
    }
    HWY_UNROLL(4)
    for (int i = 0; i < kVectors; ++i)
      at.store(hn::MulAdd(at.load(totals + i * kLanes), splat(rescale), sums[i]), totals + i * kLanes);
  }

  int64_t size_;
  float* query_;
  float* values_;  // Their weighted sum.
  float& max_;
  float& sum_;  // Of the weights.
};

// A page stays in the processor's cache while the group's queries take turns.
template <class T>
void attend_cached_group(const AttendCached& call, int64_t sequence, int64_t head, float* scratch) {
  const KeyValuePages& cache = call.cache;
  const int64_t size = cache.head_size;
  const int64_t position = call.positions[sequence];
  const int64_t first_query = head * call.group;
  const auto member = [&](int64_t i) { return RunningQuery(scratch + i * RunningQuery::floats(size), size); };
  if (call.tokens.keys.data != nullptr)
    cache_token(cache, call.tokens, sequence, head, cache.key<T>(sequence, head, position));
  for (int64_t i = 0; i < call.group; ++i) {
    copy_head<T>(call.queries, sequence, first_query + i, size, call.tokens, call.tokens.pairs,
                 member(i).query());
    member(i).start(call.sinks != nullptr ? call.sinks + first_query + i : nullptr);
  }
  for (int64_t first = call.first_seen(position); first <= position;) {
    const int64_t count = std::min(position + 1 - first, kPageTokens - first % kPageTokens);
    const T* keys = cache.key<T>(sequence, head, first);
    for (int64_t i = 0; i < call.group; ++i)
      member(i).add(keys, keys + cache.key_to_value(), count, call.scale, call.cap);
    first += count;
  }
  for (int64_t i = 0; i < call.group; ++i)
    member(i).finish(static_cast<T*>(call.output) + (sequence * call.heads() + first_query + i) * size);
}

inline void attend_cached(const AttendCached& call) {
  const auto attend = call.type == Type::kFloat32    ? attend_cached_group<float>
                      : call.type == Type::kBFloat16 ? attend_cached_group<hwy::bfloat16_t>
                                                     : attend_cached_group<hwy::float16_t>;
  const int64_t heads = call.cache.kv_heads;
  parallel_with_scratch(
      call.cache.sequences * heads, call.group * RunningQuery::floats(call.cache.head_size),
      [&](int64_t item, float* scratch) { attend(call, item / heads, item % heads, scratch); });
}

}  // namespace peftrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
