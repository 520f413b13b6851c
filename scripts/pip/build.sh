# shellcheck shell=bash
# Sourced by scripts/wheel and scripts/gpu-kit, which share one build.

# shellcheck source=scripts/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/../toolchain.sh"

# The libraries of the wheel's dependencies, and ggml's, which CMake puts in it.
not_grafted=('libtorch*' 'libc10*' libgomp.so.1 'libcudart.so*' 'libnvrtc.so*' 'libnccl.so*' 'libmpi.so*' 'libarrow.so*'
  'libparquet.so*' 'libggml-base.so*')

# Builds the wheel into the folder $1, with any further arguments for `python -m build`. Sets $prefix, and $wheel to
# the file.
build_wheel() {
  local destination=$1 flavour=cuda work=$root/build/wheel-work options
  shift
  prefix=$(environment wheel) || exit
  choose_cmake_options
  mkdir -p "$work" "$destination"
  exec 8>"$work/.lock"
  flock 8
  # CMake would keep the paths of an earlier environment.
  [[ $(cat "$work/.prefix" 2>/dev/null) == "$prefix" ]] || rm -rf "$work/cmake"
  echo "$prefix" >"$work/.prefix"
  rm -rf "$work/plain" "$work/repaired"
  # A wheel is for every GPU, whatever CUDAARCHS says for this machine's builds.
  with_compiler "$prefix" env -u CUDAARCHS CMAKE_PREFIX_PATH="$prefix" \
    CMAKE_BUILD_PARALLEL_LEVEL="${PEFTRUN_JOBS:-$(nproc)}" python -m build --wheel --no-isolation \
    --outdir "$work/plain" -Cbuild-dir="$work/cmake" "${options[@]/#/-Ccmake.args=}" "$@" "$root" >&2 </dev/null ||
    die "the build failed"
  with_compiler "$prefix" env LD_LIBRARY_PATH="$prefix/lib" auditwheel repair --strip --wheel-dir "$work/repaired" \
    "${not_grafted[@]/#/--exclude=}" "$work"/plain/*.whl >&2 || die "auditwheel failed"
  rm -f "$destination"/peftrun-*.whl
  # shellcheck disable=SC2034 # The caller reads it.
  wheel=$("$prefix/bin/python" "$root/scripts/pip/finish.py" "$work"/repaired/*.whl "$destination" \
    --llama-cpp "$(environment llamacpp)") ||
    die "could not finish the wheel"
}
