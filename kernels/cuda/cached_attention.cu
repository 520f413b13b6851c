// A block takes one page of one key head, so that one long sequence fills the GPU too. It leaves a partial
// softmax for each query of the group, and a second kernel combines the pages in order.
#include <algorithm>
#include <cfloat>
#include <type_traits>

#include "kernels/api/cached_attention.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/curves.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace peftrun::kernels::cuda {
namespace {

constexpr int kPageThreads = 128;
constexpr int kPageKeys = kPageTokens;
constexpr int kKeyThreads = 4;     // They read neighbouring columns of a key or value.
constexpr int kQueriesAtOnce = 8;  // A larger group reads the page again, from the L1 cache.

template <class A>
using ElementOf = std::remove_extent_t<decltype(A::Stored::elements)>;

// Feature i of a head of the token in `row`, of which the first 2 * pairs are rotated.
template <class T>
__device__ T rotated(const Heads& heads, int64_t row, int64_t head, int size, const NewTokens& angles,
                     int i) {
  const T* from = static_cast<const T*>(heads.data) + row * heads.stride + head * size;
  const auto pairs = static_cast<int>(angles.pairs);
  if (i >= 2 * pairs) return from[i];
  const int64_t angle = row * pairs + (i < pairs ? i : i - pairs);
  const float across = i < pairs ? -widen(from[i + pairs]) : widen(from[i - pairs]);
  T result;
  narrow(widen(from[i]) * angles.cos[angle] + across * angles.sin[angle], result);
  return result;
}

// Each of the block's threads stores some features.
template <class T>
__device__ void cache_token(const KeyValuePages& cache, const NewTokens& tokens, int64_t row, int64_t head,
                            T* key) {
  const auto size = static_cast<int>(cache.head_size);
  const T* values = static_cast<const T*>(tokens.values.data) + row * tokens.values.stride + head * size;
  for (auto i = static_cast<int>(threadIdx.x); i < size; i += kPageThreads) {
    key[i] = rotated<T>(tokens.keys, row, head, size, tokens, i);
    if (!cache.keys_are_values) key[cache.key_to_value() + i] = values[i];
  }
}

struct PageItem {
  int64_t sequence;
  int64_t head;
  int64_t page;

  __device__ PageItem(int64_t item, int64_t kv_heads, int64_t pages)
      : sequence(item / pages / kv_heads), head(item / pages % kv_heads), page(item % pages) {}
};

template <class T>
__global__ void __launch_bounds__(kPageThreads) fill_caches(const FillCaches call) {
  const KeyValuePages& cache = call.cache;
  for (int64_t item = blockIdx.x; item < cache.sequences * cache.kv_heads * cache.pages; item += gridDim.x) {
    const auto [sequence, head, page] = PageItem(item, cache.kv_heads, cache.pages);
    const int64_t first_row = call.boundaries[sequence];
    const int64_t length = call.boundaries[sequence + 1] - first_row;
    for (int64_t slot = page * kPageKeys; slot < (page + 1) * kPageKeys && slot < length; ++slot) {
      cache_token(cache, call.tokens, first_row + call.position_in(slot, length), head,
                  cache.key<T>(sequence, head, slot));
    }
  }
}

// A query's weighted sum of one page's values, then the maximum score, then the sum of the weights.
__device__ float* partial_of(const AttendCached& call, int64_t sequence, int64_t query, int64_t page) {
  return call.scratch +
         ((sequence * call.heads() + query) * call.most_pages() + page) * (call.cache.head_size + 2);
}

// Some queries of a group, and the keys that they see in one page. Shared memory has the queries,
// [kQueriesAtOnce, size], and then their scores or weights, [kQueriesAtOnce, kPageKeys].
template <class A>
struct PageAttention {
  const void* keys;  // [count, size], as are the values.
  const void* values;
  int count;
  int size;
  int queries;
  float* partials;  // The first query's.
  int64_t partial_stride;

  __device__ float& weight(int query, int key) const {
    return block_memory[kQueriesAtOnce * size + query * kPageKeys + key];
  }

  __device__ void score(float scale, float cap) const {
    const int part = static_cast<int>(threadIdx.x) % kKeyThreads;
    for (int first = 0; first < count; first += kPageThreads / kKeyThreads) {
      const int key = first + static_cast<int>(threadIdx.x) / kKeyThreads;
      float dots[kQueriesAtOnce] = {};
      for (int column = part * A::kLanes; column < size && key < count; column += kKeyThreads * A::kLanes) {
        const auto k = A::load(keys, key * size + column);
#pragma unroll
        for (int query = 0; query < kQueriesAtOnce; ++query) {
          if (query >= queries) break;
          for (int i = 0; i < A::kLanes; ++i) dots[query] += block_memory[query * size + column + i] * k[i];
        }
      }
#pragma unroll
      for (int query = 0; query < kQueriesAtOnce; ++query) {
        if (query >= queries) break;
        for (int distance = 1; distance < kKeyThreads; distance *= 2)
          dots[query] += __shfl_xor_sync(kAllLanes, dots[query], distance);
        if (part == 0 && key < count) weight(query, key) = capped(dots[query] * scale, cap).value;
      }
    }
  }

  // A warp takes a query.
  __device__ void exponentiate() const {
    const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
    for (int query = static_cast<int>(threadIdx.x) / kWarpSize; query < queries;
         query += kPageThreads / kWarpSize) {
      float max = -FLT_MAX;
      for (int key = lane; key < count; key += kWarpSize) max = fmaxf(max, weight(query, key));
      for (int distance = 1; distance < kWarpSize; distance *= 2)
        max = fmaxf(max, __shfl_xor_sync(kAllLanes, max, distance));
      float sum = 0;
      for (int key = lane; key < count; key += kWarpSize)
        sum += weight(query, key) = expf(weight(query, key) - max);
      for (int distance = 1; distance < kWarpSize; distance *= 2)
        sum += __shfl_xor_sync(kAllLanes, sum, distance);
      if (lane < 2) partials[query * partial_stride + size + lane] = lane == 0 ? max : sum;
    }
  }

  // A warp takes some columns, and its threads share out the keys.
  __device__ void add_values() const {
    constexpr int kColumns = kKeyThreads * A::kLanes;
    const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
    for (int first = static_cast<int>(threadIdx.x) / kWarpSize * kColumns; first < size;
         first += kPageThreads / kWarpSize * kColumns) {
      const int column = first + lane % kKeyThreads * A::kLanes;
      typename A::Floats sums[kQueriesAtOnce] = {};
      for (int key = lane / kKeyThreads; key < count && column < size; key += kWarpSize / kKeyThreads) {
        const auto v = A::load(values, key * size + column);
#pragma unroll
        for (int query = 0; query < kQueriesAtOnce; ++query) {
          if (query >= queries) break;
          for (int i = 0; i < A::kLanes; ++i) sums[query][i] += weight(query, key) * v[i];
        }
      }
#pragma unroll
      for (int query = 0; query < kQueriesAtOnce; ++query) {
        if (query >= queries) break;
#pragma unroll
        for (int i = 0; i < A::kLanes; ++i) {
          float sum = sums[query][i];
          for (int distance = kKeyThreads; distance < kWarpSize; distance *= 2)
            sum += __shfl_xor_sync(kAllLanes, sum, distance);
          if (lane < kKeyThreads && column < size) partials[query * partial_stride + column + i] = sum;
        }
      }
    }
  }
};

template <class A>
__global__ void __launch_bounds__(kPageThreads) attend_pages(const AttendCached call) {
  using T = ElementOf<A>;
  const KeyValuePages& cache = call.cache;
  const auto size = static_cast<int>(cache.head_size);
  const int64_t pages = call.most_pages();
  for (int64_t item = blockIdx.x; item < cache.sequences * cache.kv_heads * pages; item += gridDim.x) {
    const auto [sequence, head, page] = PageItem(item, cache.kv_heads, pages);
    const int64_t position = call.positions[sequence];
    const int64_t first_seen = call.first_seen(position);
    const int64_t page_start = (first_seen / kPageKeys + page) * kPageKeys;
    if (page_start > position) continue;
    const bool is_last = position < page_start + kPageKeys;
    if (is_last && call.tokens.keys.data != nullptr)
      cache_token(cache, call.tokens, sequence, head, cache.key<T>(sequence, head, position));

    const int64_t first = page == 0 ? first_seen : page_start;
    const auto count = static_cast<int>((is_last ? position + 1 : page_start + kPageKeys) - first);
    const T* keys = cache.key<T>(sequence, head, first);
    for (int64_t member = 0; member < call.group; member += kQueriesAtOnce) {
      const int64_t query = head * call.group + member;
      const auto queries = static_cast<int>(std::min<int64_t>(call.group - member, +kQueriesAtOnce));
      for (auto i = static_cast<int>(threadIdx.x); i < queries * size; i += kPageThreads)
        block_memory[i] =
            widen(rotated<T>(call.queries, sequence, query + i / size, size, call.tokens, i % size));
      const PageAttention<A> attention{keys,
                                       keys + cache.key_to_value(),
                                       count,
                                       size,
                                       queries,
                                       partial_of(call, sequence, query, page),
                                       pages * (size + 2)};
      __syncthreads();  // Also for the new token, and for the last weights' readers.
      attention.score(call.scale, call.cap);
      __syncthreads();
      attention.exponentiate();
      __syncthreads();
      attention.add_values();
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads) combine_pages(const AttendCached call) {
  const int64_t size = call.cache.head_size;
  for (int64_t item = first_item(); item < call.cache.sequences * call.heads() * size; item += item_step()) {
    const int64_t sequence = item / size / call.heads();
    const int64_t query = item / size % call.heads();
    const int64_t position = call.positions[sequence];
    const int64_t pages = position / kPageKeys - call.first_seen(position) / kPageKeys + 1;
    const float* const first = partial_of(call, sequence, query, 0);
    float max = call.sinks != nullptr ? call.sinks[query] : -FLT_MAX;
    for (int64_t page = 0; page < pages; ++page) max = fmaxf(max, first[page * (size + 2) + size]);
    float sum = call.sinks != nullptr ? expf(call.sinks[query] - max) : 0;
    float value = 0;
    for (int64_t page = 0; page < pages; ++page) {
      const float* const partial = first + page * (size + 2);
      const float rescale = expf(partial[size] - max);
      sum += partial[size + 1] * rescale;
      value += partial[item % size] * rescale;
    }
    narrow(value / sum, static_cast<T*>(call.output)[item]);
  }
}

}  // namespace

void enqueue(const Queue& queue, const FillCaches& call) {
  const KeyValuePages& cache = call.cache;
  with_access(call.type, {}, {}, [&](auto access) {
    queue.launch("fill_caches", fill_caches<ElementOf<decltype(access)>>,
                 {cache.sequences * cache.kv_heads * cache.pages, kPageThreads}, call);
  });
}

void enqueue(const Queue& queue, const AttendCached& call) {
  const KeyValuePages& cache = call.cache;
  const Grid grid{cache.sequences * cache.kv_heads * call.most_pages(), kPageThreads,
                  kQueriesAtOnce * (static_cast<int>(cache.head_size) + kPageKeys)};
  with_access(call.type, {}, {cache.offset, cache.head_size}, [&](auto access) {
    using A = decltype(access);
    queue.launch("attend_pages", attend_pages<A>, grid, call);
    queue.launch("combine_pages", combine_pages<ElementOf<A>>,
                 grid_for_items(cache.sequences * call.heads() * cache.head_size), call);
  });
}

}  // namespace peftrun::kernels::cuda
