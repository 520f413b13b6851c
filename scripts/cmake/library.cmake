# Code over LibTorch only steers it and the kernels, so more optimization would cost build time and gain nothing.
set(peftrun_torch_options -pthread $<$<CONFIG:Release>:-O1>)

# LibTorch's tensor header takes most of a file's compile time, so it is compiled once for all its users.
function(peftrun_use_torch target)
  if(NOT TARGET peftrun_torch_header)
    file(CONFIGURE OUTPUT "${CMAKE_BINARY_DIR}/torch_header.cpp" CONTENT "")
    add_library(peftrun_torch_header OBJECT "${CMAKE_BINARY_DIR}/torch_header.cpp")
    target_link_libraries(peftrun_torch_header PRIVATE torch peftrun_core)
    target_compile_options(peftrun_torch_header PRIVATE ${peftrun_torch_options})
    target_precompile_headers(peftrun_torch_header PRIVATE <ATen/core/Tensor.h> <ATen/TensorOperators.h>
                              <ATen/ops/empty.h> <filesystem> <fmt/format.h> <map> <nlohmann/json.hpp>)
  endif()
  target_compile_options(${target} PRIVATE ${peftrun_torch_options})
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "EXECUTABLE")  # GCC takes the header only under the libraries' -fPIC, not under -fPIE.
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${target} PRIVATE -fPIC)
  endif()
  target_precompile_headers(${target} REUSE_FROM peftrun_torch_header)
endfunction()

# Most of a file's compile time goes to templates that its neighbours instantiate too, so a folder compiles as one
# file. Names in its anonymous namespaces must therefore differ.
function(peftrun_compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${name}")
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${PEFTRUN_UNITY} UNITY_BUILD_MODE GROUP)
  # It warns of a file's private types, which it takes for a header's.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

# Takes a library from the build in PEFTRUN_CPU_BUILD. No library's code depends on whether CUDA is there.
function(peftrun_import target include_folder)
  add_library(${target} STATIC IMPORTED GLOBAL)
  set_target_properties(${target} PROPERTIES IMPORTED_LOCATION "${PEFTRUN_CPU_BUILD}/archives/lib${target}.a" SYSTEM OFF)
  target_include_directories(${target} INTERFACE "${include_folder}")
  target_link_libraries(${target} INTERFACE ${ARGN})
endfunction()

# peftrun_library(NAME [TORCH] [PUBLIC libs...] [PRIVATE libs...] [EXCLUDE regex])
# Makes peftrun_NAME of the sources in and below the folder NAME, but for those in a cuda/ folder.
function(peftrun_library name)
  cmake_parse_arguments(ARG "TORCH" "EXCLUDE" "PUBLIC;PRIVATE" ${ARGN})
  set(target peftrun_${name})
  if(ARG_TORCH)
    list(APPEND ARG_PUBLIC torch)
  endif()
  if(PEFTRUN_CPU_BUILD)
    list(TRANSFORM ARG_PRIVATE REPLACE ".+" "$<LINK_ONLY:\\0>")
    peftrun_import(${target} "${CMAKE_CURRENT_SOURCE_DIR}" ${ARG_PUBLIC} ${ARG_PRIVATE})
    return()
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "${name}/*.cpp")
  foreach(pattern IN ITEMS /cuda/ ${ARG_EXCLUDE})
    list(FILTER sources EXCLUDE REGEX "${pattern}")
  endforeach()
  add_library(${target} STATIC ${sources})
  target_include_directories(${target} PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}" "${CMAKE_BINARY_DIR}/generated")
  target_link_libraries(${target} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  peftrun_compile_by_folder(${target})
  if(ARG_TORCH)
    peftrun_use_torch(${target})
  endif()
endfunction()
