set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)

# A CUDA build of LibTorch replaces the CUDA flags and architectures with its own, and without a list of them it
# looks for a GPU. The kernels do not use LibTorch, so they keep ours.
set(peftrun_cuda_flags "${CMAKE_CUDA_FLAGS}")
set(peftrun_cuda_architectures "${CMAKE_CUDA_ARCHITECTURES}")
set(TORCH_CUDA_ARCH_LIST 8.0)
find_package(Torch 2.10 REQUIRED)
if(PEFTRUN_CUDA)
  if(NOT TARGET torch_cuda)
    message(FATAL_ERROR "PEFTRUN_CUDA is on, but the LibTorch in ${Torch_DIR} has no CUDA; use a CUDA build of it")
  endif()
  set(CMAKE_CUDA_FLAGS "${peftrun_cuda_flags}")
  set(CMAKE_CUDA_ARCHITECTURES "${peftrun_cuda_architectures}")
endif()

# PyPI's libtorch.so exports a partial copy of std::filesystem, whose remove_all crashes. The loader takes a symbol from
# the first library that has it, so libstdc++ must come before.
add_link_options("$<$<LINK_LANGUAGE:CXX>:SHELL:-Wl,--push-state,--no-as-needed -lstdc++ -Wl,--pop-state>")

find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy 1.2 REQUIRED)
find_package(spdlog REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
# FindIconv would ask the C compiler, which may see another iconv.h than our sources do.
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("#include <iconv.h>\nint main() { return iconv_close(nullptr); }" Iconv_IS_BUILT_IN)
find_package(Iconv REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

# For --version.
set(peftrun_built_with
    "${CMAKE_CXX_COMPILER_ID} C++ ${CMAKE_CXX_COMPILER_VERSION}" "CLI11 ${CLI11_VERSION}" "fmt ${fmt_VERSION}"
    "Highway ${hwy_VERSION}" "nlohmann/json ${nlohmann_json_VERSION}" "OpenSSL ${OPENSSL_VERSION}"
    "PCRE2 ${PCRE2_VERSION}" "spdlog ${spdlog_VERSION}" "utf8proc ${UTF8PROC_VERSION}" "yaml-cpp ${yaml-cpp_VERSION}"
    "zlib ${ZLIB_VERSION_STRING}")
if(PEFTRUN_HUB)
  find_package(CURL 7.84 REQUIRED)  # For its header API.
  list(APPEND peftrun_built_with "libcurl ${CURL_VERSION_STRING}")
endif()
if(PEFTRUN_PARQUET)
  if(NOT TARGET Parquet::parquet_shared)
    find_package(Parquet REQUIRED)
  endif()
  list(APPEND peftrun_built_with "Arrow ${Parquet_VERSION}")
endif()
list(JOIN peftrun_built_with ", " peftrun_built_with)
