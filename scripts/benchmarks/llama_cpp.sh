# shellcheck shell=bash
# Sourced after toolchain.sh. Packaged builds of llama.cpp may lack this processor's instructions, and be several times
# slower, so the peer is compiled here, from the source that llama-cpp-python carries.

# Takes the compiler's environment and a Python with pip. Prints a folder that holds the libraries and their bindings.
build_llama_cpp() {
  local compiler=$1 python=$2 version=0.3.38 folder
  folder=${toolchain:?}/llama.cpp-$version-$(grep -m1 -E '^(flags|Features)' /proc/cpuinfo | sha256sum | cut -c1-12)
  if [[ ! -e $folder/.complete ]]; then
    local work=$folder/work
    local sdist=$work/llama_cpp_python-$version
    say "compiling llama.cpp into $folder, which takes minutes"
    rm -rf "$folder"
    {
      "$python" -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$work" "llama-cpp-python==$version" &&
        "$python" -m pip install --quiet --root-user-action=ignore --no-deps --target "$folder" diskcache==5.6.3
    } >&2 || die "could not download llama-cpp-python $version; check the network, then run this again"
    {
      tar -xf "$sdist.tar.gz" -C "$work" &&
        with_compiler "$compiler" cmake -S "$sdist/vendor/llama.cpp" -B "$work/build" -G Ninja \
          -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DGGML_CCACHE=OFF -DBUILD_SHARED_LIBS=ON \
          -DLLAMA_BUILD_COMMON=OFF -DLLAMA_BUILD_APP=OFF -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON &&
        with_compiler "$compiler" nice ninja -C "$work/build" -j "${PEFTRUN_JOBS:-$(nproc)}" llama &&
        mv "$sdist/llama_cpp" "$sdist/vendor/llama.cpp/gguf-py/gguf" "$folder" &&
        mv "$work/build/bin" "$folder/llama_cpp/lib"
    } >"$folder/build.log" 2>&1 || die "llama.cpp did not compile:"$'\n'"$(tail -n 20 "$folder/build.log")"
    rm -rf "$work"
    touch "$folder/.complete"
  fi
  echo "$folder"
}
