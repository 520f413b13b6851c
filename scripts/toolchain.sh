# shellcheck shell=bash
# Sourced by the other scripts: installs the environments of scripts/env and builds the project.
# Everything it prints goes to stderr.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Outside the checkout, so that every clone shares one toolchain, compiler cache and lint cache.
toolchain=${PEFTRUN_TOOLCHAIN:-${XDG_CACHE_HOME:-$HOME/.cache}/peftrun/toolchain}

say() { printf 'peftrun set-up: %s\n' "$*" >&2; }
die() {
  say "$*"
  exit 2
}

has_nvidia_driver() { [[ -e /proc/driver/nvidia/version || -e /usr/lib/wsl/lib/libcuda.so.1 ]]; }

flavour=${PEFTRUN_BUILD:-}
if [[ -z $flavour ]]; then
  # A cluster's login node has Slurm, and often no GPU.
  if has_nvidia_driver || command -v sbatch >/dev/null; then flavour=cuda; else flavour=cpu; fi
fi
[[ $flavour == cpu || $flavour == cuda ]] || die "PEFTRUN_BUILD is '$flavour'; use cpu or cuda"
build_dir=${PEFTRUN_BUILD_DIR:-$root/build/$flavour}

# Prints the NVIDIA driver's major version, such as 580, or nothing. WSL has no file for it.
driver_version() {
  { cat /proc/driver/nvidia/version || nvidia-smi --query-gpu=driver_version --format=csv,noheader || true; } 2>/dev/null |
    sed -nE '1s/^(.* )?([0-9]{3,})\.[0-9].*/\2/p'
}

# Prints the name in scripts/env of the $flavour build's environment.
build_environment() {
  [[ $flavour == cuda ]] || { echo cpu && return; }
  local version=${PEFTRUN_CUDA_VERSION:-} driver
  if [[ -z $version ]]; then
    driver=$(driver_version)
    version=$((${driver:-580} < 580 ? 12 : 13))
  fi
  case $version in
    12 | 12.9) echo cuda12 ;;
    13 | 13.0) echo cuda ;;
    *) die "PEFTRUN_CUDA_VERSION is '$version'; use 13, or 12 for an NVIDIA driver below 580" ;;
  esac
}

# Prints the path of a conda-compatible installer, and fetches micromamba where there is none.
installer() {
  local name
  for name in micromamba mamba conda; do
    command -v "$name" && return
  done
  local program=$toolchain/micromamba
  if [[ ! -x $program ]]; then
    [[ $(uname -sm) == "Linux x86_64" ]] || die "install micromamba, mamba or conda, then run this again"
    local url=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-linux-64
    local sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
    say "fetching micromamba"
    curl -fsSL --retry 3 -o "$program.part" "$url" ||
      die "cannot download $url; install micromamba, mamba or conda, then run this again"
    sha256sum --check --status <<<"$sha256  $program.part" || die "$url has an unexpected SHA-256; not using it"
    chmod +x "$program.part"
    mv "$program.part" "$program"
  fi
  echo "$program"
}

# Installs scripts/env/NAME.yaml, and NAME-requirements.txt if there is one. Prints the environment's folder.
# The folder's name holds a hash of those files, so an edit gives a new environment.
environment() {
  local name=$1 prefix
  local spec=$root/scripts/env/$name.yaml requirements=$root/scripts/env/$name-requirements.txt
  prefix=$toolchain/$name-$(cat "$root/scripts/env/$name"[.-]* | grep -v '^#' | sha256sum | cut -c1-12)
  if [[ ! -e $prefix/.complete ]]; then
    mkdir -p "$toolchain"
    (
      flock 9
      [[ -e $prefix/.complete ]] && exit
      program=$(installer) || exit
      say "installing the $name environment into $prefix"
      rm -rf "$prefix"
      # The override lets CUDA packages install where there is no driver, as on a login node.
      CONDA_OVERRIDE_CUDA=13.0 "$program" env create --yes --quiet --prefix "$prefix" --file "$spec" ||
        die "could not install $spec; check the network and the free disk space, then run this again"
      if [[ -e $requirements ]]; then
        "$prefix/bin/python" -m pip install --quiet --root-user-action=ignore --requirement "$requirements" ||
          die "could not install $requirements; check the network, then run this again"
      fi
      touch "$prefix/.complete"
    ) 9>"$toolchain/install.lock" >&2 || return
  fi
  echo "$prefix"
}

# Runs a command with the compiler and libraries of the environment in $1.
with_compiler() {
  local prefix=$1
  shift
  # The caller's flags would point at another toolchain's headers and libraries.
  env -u CFLAGS -u CXXFLAGS -u CPPFLAGS -u LDFLAGS -u LD_LIBRARY_PATH -u CONDA_PREFIX \
    PATH="$prefix/bin:$PATH" PKG_CONFIG_PATH="$prefix/lib/pkgconfig" \
    CC="$prefix/bin/x86_64-conda-linux-gnu-cc" CXX="$prefix/bin/x86_64-conda-linux-gnu-c++" \
    CCACHE_DIR="$toolchain/ccache" CCACHE_BASEDIR="$root" CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1 \
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime "$@"
}

# Sets $options to CMake's for the $flavour build in the environment $prefix.
choose_cmake_options() {
  local ggml
  ggml=$(environment llamacpp) || exit
  options=(
    -DPEFTRUN_GGML="$ggml"
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DPEFTRUN_WERROR=ON -DCMAKE_CXX_FLAGS="-isystem $prefix/include"
    -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath,$prefix/lib,-rpath-link,$prefix/lib,--disable-new-dtags,--allow-shlib-undefined"
  )
  if [[ $flavour == cuda ]]; then
    options+=(
      -DPEFTRUN_CUDA=ON -DCMAKE_CUDA_COMPILER="$prefix/bin/nvcc" -DCMAKE_CUDA_COMPILER_LAUNCHER=ccache
      -DCMAKE_CUDA_HOST_COMPILER="$prefix/bin/x86_64-conda-linux-gnu-c++"
      -DCUDA_TOOLKIT_ROOT_DIR="$prefix/targets/x86_64-linux"
    )
  fi
}

# Builds the given targets where they are stale, and sets $prefix to the environment that they run in.
build() {
  local name options
  name=$(build_environment) || exit
  prefix=$(environment "$name") || exit
  choose_cmake_options
  options+=(-G Ninja -DPEFTRUN_UNITY="${PEFTRUN_UNITY:-ON}" -DCMAKE_PREFIX_PATH="$prefix")
  if [[ $flavour == cuda ]]; then
    options+=(-DPEFTRUN_CPU_BUILD="${PEFTRUN_CPU_BUILD:-}" ${CUDAARCHS:+-DCMAKE_CUDA_ARCHITECTURES="$CUDAARCHS"})
  fi
  [[ $name != cuda ]] || options+=(-DPEFTRUN_EMULATOR=ON)
  mkdir -p "$build_dir"
  (
    flock 9
    if [[ $(cat "$build_dir/.options" 2>/dev/null) != "$root ${options[*]}" ]]; then
      say "configuring $build_dir"
      with_compiler "$prefix" cmake --fresh -S "$root" -B "$build_dir" "${options[@]}" >"$build_dir/configure.log" 2>&1 ||
        die "CMake failed:"$'\n'"$(tail -n 40 "$build_dir/configure.log")"
      echo "$root ${options[*]}" >"$build_dir/.options"
    fi
    with_compiler "$prefix" ninja -C "$build_dir" -j "${PEFTRUN_JOBS:-$(nproc)}" "$@" |
      sed -u '/^ninja: \(Entering\|no work\)/d; /Re-checking globbed/d'
    exit "${PIPESTATUS[0]}"
  ) 9>"$build_dir/.lock" >&2 </dev/null || die "the build failed"
}

# Puts peftrun and mpirun on PATH, and nothing else of the toolchain: its Python must not hide the caller's.
enter_build() {
  [[ $build_dir/bin/mpirun -ef $prefix/bin/mpirun ]] || ln -sfn "$prefix/bin/mpirun" "$build_dir/bin/mpirun"
  export PATH="$build_dir/bin:$PATH" PEFTRUN_BUILD=$flavour
  if ((EUID == 0)); then
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  fi
}

# Prints how many GPUs the build can use.
count_gpus() {
  local count=0 visible
  if [[ $flavour == cuda ]] && command -v nvidia-smi >/dev/null; then
    count=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU ' || true)
  fi
  if [[ -v CUDA_VISIBLE_DEVICES ]]; then
    IFS=, read -ra visible <<<"${CUDA_VISIBLE_DEVICES%%-1*}"
    count=$((${#visible[@]} < count ? ${#visible[@]} : count))
  fi
  echo "$count"
}
