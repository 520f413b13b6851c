#!/usr/bin/env bash
# Run by rattler-build, in a copy of the sources.
set -euo pipefail

options=()
if [[ $PEFTRUN_BUILD == cuda ]]; then
  unset CUDAARCHS # The compiler's package sets a long list, and the project has its own.
  options=(-DPEFTRUN_CUDA=ON -DCUDA_TOOLKIT_ROOT_DIR="$PREFIX/targets/x86_64-linux")
fi
read -ra conda_options <<<"$CMAKE_ARGS"
# The compiler's flags are those that the tests run with, not conda's.
env -u CXXFLAGS -u CPPFLAGS cmake -S . -B "build/$PEFTRUN_BUILD" -G Ninja "${conda_options[@]}" "${options[@]}" \
  -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_PREFIX_PATH="$PREFIX" -DCMAKE_CXX_FLAGS="-isystem $PREFIX/include" \
  -DPEFTRUN_GGML="$BUILD_PREFIX" -DPEFTRUN_TESTS=OFF
cmake --build "build/$PEFTRUN_BUILD" --parallel "$CPU_COUNT"
cmake --install "build/$PEFTRUN_BUILD"
