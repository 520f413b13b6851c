#include "kernels/cuda/matmul_steps.hpp"
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/stages.cuh"
#include "kernels/cuda/tiles.cuh"

// A block sums all of an expert's rows for a patch of one total, so nothing is added atomically. A total's
// longer side is called wide here, and the other thin, whichever is `left`.
namespace peftrun::kernels::cuda {
namespace {

using Total = AddOuterProducts::Total;

constexpr int kPatchWarps = 4;
constexpr int kPatchThreads = kPatchWarps * kWarpSize;
constexpr int kPatchThin = kLineElements;
constexpr int kPatchWide = kPatchWarps * kLineElements;
constexpr int kPanelChunks = kLineElements * kLineChunks;
constexpr int kPatchStageChunks = (kPatchWarps + 1) * kPanelChunks;  // The thin factor's panel is the last.
constexpr int kPatchStages = 4;
static_assert(kOuterProductSteps.rows == kSquareSide && kOuterProductSteps.columns == kLineElements &&
              kOuterProductSteps.depth == kLineElements);

struct PatchPlan {
  int64_t first_patches[AddOuterProducts::kMostTotals + 1] = {};  // Within an expert's.
};

// One side of a patch.
struct PatchSide {
  const Rows* rows;
  int64_t first;
  int count;
};

struct Patch {
  const Total* total;
  int64_t expert;
  RowSpan span;
  bool is_left_thin;
  PatchSide thin;
  PatchSide wide;

  __device__ float& value(int thin_index, int wide_index) const {
    const int64_t i = thin.first + thin_index;
    const int64_t j = wide.first + wide_index;
    return total->values[expert * total->expert_stride +
                         (is_left_thin ? i * total->width + j : j * total->width + i)];
  }
  __device__ float factor(int thin_index, int wide_index) const {
    if (total->row_scales == nullptr) return total->factor;
    const int64_t row = is_left_thin ? thin.first + thin_index : wide.first + wide_index;
    return total->factor * __ldg(total->row_scales + expert * total->height + row);
  }
};

// An expert's patches are neighbours, so that totals with a common factor find it in the L2 cache.
template <int kThin, int kWide>
__device__ __forceinline__ Patch find_patch(const AddOuterProducts& call, const PatchPlan& plan,
                                            int64_t index) {
  const int64_t expert = index / plan.first_patches[call.count];
  index -= expert * plan.first_patches[call.count];
  int which = 0;
  while (index >= plan.first_patches[which + 1]) ++which;
  index -= plan.first_patches[which];
  const Total& total = call.totals[which];
  const bool is_left_thin = total.height <= total.width;
  const int64_t thin_patches = divide_up(is_left_thin ? total.height : total.width, kThin);
  const auto side = [&](bool is_left, int64_t first, int most) {
    const int64_t rest = (is_left ? total.height : total.width) - first;
    return PatchSide{is_left ? &total.left : &total.right, first,
                     rest < most ? static_cast<int>(rest) : most};
  };
  return {&total,
          expert,
          rows_of_expert(call.groups, expert),
          is_left_thin,
          side(is_left_thin, index % thin_patches * kThin, kThin),
          side(!is_left_thin, index / thin_patches * kWide, kWide)};
}

// Copies 32 rows from `first` on, as transposed stages. Four neighbours share a row.
__device__ __forceinline__ void copy_patch_rows(uint4* stage, const Patch& patch, int64_t first) {
  const int level = static_cast<int>(threadIdx.x) / kLineChunks;
  const int chunk = static_cast<int>(threadIdx.x) % kLineChunks;
  const bool exists = first + level < patch.span.count;
  const int64_t row = patch.span.first + (exists ? first + level : 0);
  const uint16_t* wide = row_start<uint16_t>(*patch.wide.rows, row) + patch.wide.first;
  const uint16_t* thin = row_start<uint16_t>(*patch.thin.rows, row) + patch.thin.first;
#pragma unroll
  for (int panel = 0; panel <= kPatchWarps; ++panel) {
    const bool is_thin = panel == kPatchWarps;
    const int column = (is_thin ? 0 : panel * kLineElements) + chunk * kChunkElements;
    const int count = (is_thin ? patch.thin.count : patch.wide.count) - column;
    if (count <= 0) continue;
    copy_chunk(&stage[panel * kPanelChunks + chunk_place(level, chunk)], (is_thin ? thin : wide) + column,
               exists ? count : 0);
  }
}

// Each warp takes a panel of the wide factor. Memory sets the pace, so three stages are always in flight.
template <class T>
__global__ void __launch_bounds__(kPatchThreads)
    add_outer_products(const __grid_constant__ AddOuterProducts call,
                       const __grid_constant__ PatchPlan plan) {
  const auto stage_of = [](uint64_t step) {
    return &reinterpret_cast<uint4*>(block_memory)[step % kPatchStages * kPatchStageChunks];
  };
  const int first_wide = static_cast<int>(threadIdx.x) / kWarpSize * kLineElements;
  const int64_t patches = call.groups.experts * plan.first_patches[call.count];
  for (int64_t index = blockIdx.x; index < patches; index += gridDim.x) {
    const Patch patch = find_patch<kPatchThin, kPatchWide>(call, plan, index);
    if (patch.span.count == 0) continue;
    SquareSums sums[2][2];  // [thin, wide]
    const int64_t steps = divide_up(patch.span.count, kLineElements);
#pragma unroll 1
    for (int64_t step = 1 - kPatchStages; step < steps; ++step) {
      await_copies<kPatchStages - 2>();
      __syncthreads();
      if (const int64_t ahead = step + kPatchStages - 1; ahead < steps)
        copy_patch_rows(stage_of(ahead), patch, ahead * kLineElements);
      commit_copies();
      if (step < 0 || first_wide >= patch.wide.count) continue;
      const uint4* const wide = &stage_of(step)[first_wide * kLineChunks];
#pragma unroll
      for (int level = 0; level < kLineElements; level += kSquareSide) {
        const uint4 rights[] = {load_square<Side::kRight, true>(wide, 0, level),
                                load_square<Side::kRight, true>(wide, kSquareSide, level)};
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          if (i * kSquareSide >= patch.thin.count) continue;
          const uint4 left =
              load_square<Side::kLeft, true>(stage_of(step), kPatchWide + i * kSquareSide, level);
          sums[i][0].add_product<T>(left, rights[0]);
          sums[i][1].add_product<T>(left, rights[1]);
        }
      }
    }

    const auto for_each_sum = [&](const auto& body) {
#pragma unroll
      for (int square = 0; square < 4; ++square) {
        if (square / 2 * kSquareSide >= patch.thin.count) continue;
        sums[square / 2][square % 2].for_each_pair([&](int row, int column, float& sum, float& next) {
          const int i = square / 2 * kSquareSide + row;
          const int j = first_wide + square % 2 * kSquareSide + column;
          if (i < patch.thin.count && j < patch.wide.count) body(i, j, sum);
          if (i < patch.thin.count && j + 1 < patch.wide.count) body(i, j + 1, next);
        });
      }
    };
    // A store among the loads would keep them from overlapping.
    for_each_sum([&](int i, int j, float& sum) { sum = patch.value(i, j) + patch.factor(i, j) * sum; });
    for_each_sum([&](int i, int j, float& sum) { patch.value(i, j) = sum; });
  }
}

constexpr int kGatheredRows = 32;
constexpr int kGatheredFloats = kGatheredRows * kTileSide;

// Gathers both factors' rows into shared memory, for tiles.cuh.
__global__ void __launch_bounds__(kBlockThreads)
    add_outer_products_float32(const __grid_constant__ AddOuterProducts call,
                               const __grid_constant__ PatchPlan plan) {
  const View<float> thin{block_memory + kStageFloats, kTileSide};
  const View<float> wide{thin.data + kGatheredFloats, kTileSide};
  const int column = static_cast<int>(threadIdx.x) % kTileSide;
  const int64_t patches = call.groups.experts * plan.first_patches[call.count];
  for (int64_t index = blockIdx.x; index < patches; index += gridDim.x) {
    const Patch patch = find_patch<kTileSide, kTileSide>(call, plan, index);
    if (patch.span.count == 0) continue;
    Tile sums(patch.thin.count, patch.wide.count);
    for (int64_t first = 0; first < patch.span.count; first += kGatheredRows) {
      const int depth = min(tile_extent(patch.span.count, first), kGatheredRows);
      const auto gather = [&](const View<float>& to, const PatchSide& side) {
        if (column >= side.count) return;
        for (int i = static_cast<int>(threadIdx.x) / kTileSide; i < depth; i += kBlockThreads / kTileSide)
          to.at(i, column) = row_start<float>(*side.rows, patch.span.first + first + i)[side.first + column];
      };
      gather(thin, patch.thin);
      gather(wide, patch.wide);
      sums.add_product(thin.transposed(), wide, depth);
    }
    sums.for_each(
        [&](const Element& e) { patch.value(e.row, e.column) += patch.factor(e.row, e.column) * sums[e]; });
  }
}

}  // namespace

void enqueue(const Queue& queue, const AddOuterProducts& call) {
  const bool is_float32 = call.type == Type::kFloat32;
  PatchPlan plan;
  for (int i = 0; i < call.count; ++i) {
    const auto [thin, wide] = std::minmax(call.totals[i].height, call.totals[i].width);
    plan.first_patches[i + 1] =
        plan.first_patches[i] + divide_up(thin, is_float32 ? kTileSide : kPatchThin) *
                                    divide_up(wide, is_float32 ? kTileSide : kPatchWide);
  }
  const int64_t patches = call.groups.experts * plan.first_patches[call.count];
  if (is_float32) {
    const Grid grid{patches, kBlockThreads, kStageFloats + 2 * kGatheredFloats};
    return queue.launch("add_outer_products", add_outer_products_float32, grid, call, plan);
  }
  const auto kernel =
      call.type == Type::kFloat16 ? add_outer_products<__half> : add_outer_products<__nv_bfloat16>;
  queue.launch("add_outer_products", kernel, {patches, kPatchThreads, kPatchStages * kPatchStageChunks * 4},
               call, plan);
}

}  // namespace peftrun::kernels::cuda
