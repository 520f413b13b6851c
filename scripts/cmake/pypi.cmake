# For the wheel: takes NCCL and Arrow from the Python environment that builds it. They bring no CMake files.
set(CMAKE_SKIP_RPATH ON)  # The launcher says where the libraries are.
find_path(site_packages pyarrow/include/arrow/api.h REQUIRED)
list(PREPEND CMAKE_PREFIX_PATH "${site_packages}/nvidia/nccl")

file(GLOB arrow_library "${site_packages}/pyarrow/libarrow.so.*00")
file(GLOB parquet_library "${site_packages}/pyarrow/libparquet.so.*00")
add_library(Parquet::parquet_shared INTERFACE IMPORTED)
target_include_directories(Parquet::parquet_shared INTERFACE "${site_packages}/pyarrow/include")
target_link_libraries(Parquet::parquet_shared INTERFACE ${parquet_library} ${arrow_library})
file(STRINGS "${site_packages}/pyarrow/include/arrow/util/config.h" Parquet_VERSION REGEX "ARROW_VERSION_STRING")
string(REGEX MATCH "[0-9.]+" Parquet_VERSION "${Parquet_VERSION}")
