#pragma once

// The least work that each matmul kernel does: less than a step of a size costs as much as a whole one. The
// emulator counts FLOPs by these.
namespace peftrun::kernels::cuda {

struct MatmulSteps {
  int rows;
  int columns;
  int depth;
};

constexpr MatmulSteps kManyRowsSteps{64, 16, 32};
constexpr MatmulSteps kFewRowsSteps{8, 16, 128};
// Of a total's shorter side, its longer side, and the rows that are summed.
constexpr MatmulSteps kOuterProductSteps{16, 32, 32};
// A warp of tiles.cuh.
constexpr MatmulSteps kFloat32Steps{8, 64, 16};

}  // namespace peftrun::kernels::cuda
