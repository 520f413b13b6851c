# shellcheck shell=bash
# Sourced in place of toolchain.sh by the scripts that run the CUDA build over tests/emulator.

export PEFTRUN_BUILD=cpu PEFTRUN_CUDA_VERSION=13
unset PEFTRUN_BUILD_DIR
# shellcheck source=scripts/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/toolchain.sh"

# Builds the emulator and the given targets. The CUDA build compiles only its own files, for one architecture with
# its PTX, and takes the rest from the CPU build.
build_emulated() {
  build peftrun
  local cpu_build=$build_dir
  flavour=cuda build_dir=$root/build/cuda-ci
  CUDAARCHS=90 PEFTRUN_CPU_BUILD=$cpu_build build emulator "$@"
}

enter_emulator() {
  enter_build
  # UCX would hook CUDA's allocations.
  export PATH="$build_dir/emulator/bin:$PATH" UCX_MEM_EVENTS=no
}
