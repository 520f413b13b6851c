#pragma once

#include "kernels/cuda/access.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

// A block's float32 matmul, for a result of up to 64 x 64. Each thread keeps 4 x 4 of it in registers, and
// the factors pass through the first kStageFloats of shared memory, 16 deep at a time.
namespace peftrun::kernels::cuda {

constexpr int kTileSide = 64;
constexpr int kThreadSide = 4;
constexpr int kRowThreads = kTileSide / kThreadSide;  // Neighbours in a warp, which share their rows.
constexpr int kStageDepth = 16;
constexpr int kStagePitch = kTileSide + 4;  // Spreads a column over the banks, and keeps rows aligned.
constexpr int kStageFloats = 2 * kStageDepth * kStagePitch;
static_assert(kRowThreads * kRowThreads == kBlockThreads);
static_assert(kStageDepth * kTileSide == kThreadSide * kBlockThreads);

// A matrix in global or shared memory.
template <class T, bool kByRows = true>
struct View {
  T* data;
  int stride;

  __device__ T& at(int row, int column) const {
    return data[kByRows ? row * stride + column : column * stride + row];
  }
  __device__ float operator()(int row, int column) const { return widen(at(row, column)); }
  __device__ View from(int row, int column) const { return {&at(row, column), stride}; }
  __device__ View<T, !kByRows> transposed() const { return {data, stride}; }
};

// How much of `size` the tile that starts at `first` covers.
__device__ inline int tile_extent(int64_t size, int64_t first) {
  return size - first < kTileSide ? static_cast<int>(size - first) : kTileSide;
}

__device__ inline int first_tile_row() { return static_cast<int>(threadIdx.x) / kRowThreads * kThreadSide; }
__device__ inline int place_in_row() { return static_cast<int>(threadIdx.x) % kRowThreads; }

// The sum over the threads that share a row. All of a warp must call it.
__device__ inline float row_sum(float value) {
  for (int distance = kRowThreads / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

// One of a thread's elements of a tile.
struct Element {
  int row;
  int column;
  int own_row;  // Within the thread's 4 x 4.
  int own_column;
};

// A thread's share of one stage of a factor, [count, depth]. Neighbouring threads read neighbouring
// addresses.
template <class T, bool kByRows>
class StageShare {
 public:
  __device__ StageShare(View<T, kByRows> factor, int count, int depth, const float* scales)
      : factor_(factor), count_(count), depth_(depth), scales_(scales) {}

  __device__ void fetch(int first) {
#pragma unroll
    for (int i = 0; i < kThreadSide; ++i) {
      const int level = first + level_of(i);
      const bool exists = index_of(i) < count_ && level < depth_;
      values_[i] = exists ? factor_(index_of(i), level) * (scales_ == nullptr ? 1 : scales_[level]) : 0;
    }
  }
  __device__ void put(float* stage) const {
#pragma unroll
    for (int i = 0; i < kThreadSide; ++i) stage[level_of(i) * kStagePitch + index_of(i)] = values_[i];
  }

 private:
  __device__ static int slot(int i) { return static_cast<int>(threadIdx.x) + i * kBlockThreads; }
  __device__ static int index_of(int i) { return kByRows ? slot(i) / kStageDepth : slot(i) % kTileSide; }
  __device__ static int level_of(int i) { return kByRows ? slot(i) % kStageDepth : slot(i) / kTileSide; }

  View<T, kByRows> factor_;
  int count_;
  int depth_;
  const float* scales_;
  float values_[kThreadSide] = {};
};

// A matrix that is spread over a block's registers. It starts as zero.
class Tile {
 public:
  __device__ Tile(int rows, int columns) : rows_(rows), columns_(columns) {}

  __device__ float& operator[](const Element& element) {
    return values_[element.own_row][element.own_column];
  }

  // Calls body(element) for this thread's elements.
  template <class Body>
  __device__ void for_each(const Body& body) const {
    if (!has_elements()) return;
#pragma unroll
    for (int i = 0; i < kThreadSide; ++i) {
#pragma unroll
      for (int j = 0; j < kThreadSide; ++j) {
        const Element element{first_tile_row() + i, place_in_row() * kThreadSide + j, i, j};
        if (element.row < rows_ && element.column < columns_) body(element);
      }
    }
  }

  __device__ void scale_rows(const float* factors) {
    for_each([&](const Element& e) { (*this)[e] *= factors[e.row]; });
  }
  template <class T>
  __device__ void store(View<T> to) {
    for_each([&](const Element& e) { narrow((*this)[e], to.at(e.row, e.column)); });
  }

  // Adds left diag(scales) right; `scales` may be null. The whole block must call it. It starts and ends with
  // a barrier, so its factors may be written just before it, and overwritten just after.
  template <class Left, class Right>
  __device__ void add_product(Left left, Right right, int depth, const float* scales = nullptr) {
    using Four = Pack<float, kThreadSide>;
    float* const left_stage = block_memory;
    float* const right_stage = block_memory + kStageFloats / 2;
    StageShare left_share(left, rows_, depth, nullptr);
    StageShare right_share(right.transposed(), columns_, depth, scales);
    __syncthreads();
    // A stage is fetched into registers while the one before it is multiplied.
#pragma unroll 1
    for (int first = 0; first - kStageDepth < depth; first += kStageDepth) {
      if (first < depth) {
        left_share.fetch(first);
        right_share.fetch(first);
      }
      if (first > 0 && has_elements()) {
#pragma unroll
        for (int level = 0; level < kStageDepth; ++level) {
          const int start = level * kStagePitch;
          const Four x = *reinterpret_cast<const Four*>(&left_stage[start + first_tile_row()]);
          const Four y = reinterpret_cast<const Four*>(&right_stage[start])[place_in_row()];
          add_outer_product(x, y);
        }
      }
      if (first > 0) __syncthreads();
      if (first >= depth) break;
      left_share.put(left_stage);
      right_share.put(right_stage);
      __syncthreads();
    }
  }

 private:
  __device__ bool has_elements() const {
    return first_tile_row() < rows_ && place_in_row() * kThreadSide < columns_;
  }
  __device__ void add_outer_product(const Pack<float, kThreadSide>& x, const Pack<float, kThreadSide>& y) {
#pragma unroll
    for (int i = 0; i < kThreadSide; ++i) {
#pragma unroll
      for (int j = 0; j < kThreadSide; ++j) values_[i][j] += x[i] * y[j];
    }
  }

  int rows_;
  int columns_;
  float values_[kThreadSide][kThreadSide] = {};
};

}  // namespace peftrun::kernels::cuda
