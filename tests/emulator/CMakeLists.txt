# The target `emulator`, which docs/testing.md describes. Nothing installs it.
find_package(zstd REQUIRED)
include(missing_calls.cmake)

set(folder "${CMAKE_BINARY_DIR}/emulator")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${folder}")
include_directories(..)

file(GLOB sources CONFIGURE_DEPENDS ptx/*.cpp)
add_library(emulator_ptx STATIC ${sources})
target_link_libraries(emulator_ptx PRIVATE zstd::libzstd_shared)
# Loops over a warp's lanes become vector instructions, and each operation rounds once.
target_compile_options(emulator_ptx PRIVATE -march=haswell -ftree-vectorize -fvect-cost-model=dynamic -ffp-contract=off
                       -fno-math-errno -fno-trapping-math -fpeel-loops -fno-tree-loop-distribute-patterns)
peftrun_test_program(emulator_ptx ptx_tests emulator_ptx)

# LibTorch opens the driver and NVML by their names, and so finds these already loaded.
file(GLOB sources CONFIGURE_DEPENDS *.cpp api/*.cpp dry/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(nvml|planted_faults).cpp$")
emulator_write_missing_calls("${CMAKE_CURRENT_BINARY_DIR}/missing_calls.cpp")
set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/missing_calls.cpp" PROPERTIES COMPILE_OPTIONS -O0)
add_library(emulator SHARED ${sources} "${CMAKE_CURRENT_BINARY_DIR}/missing_calls.cpp")
target_link_libraries(emulator PRIVATE emulator_ptx peftrun_kernels_api c10_cuda fmt::fmt rt Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(emulator SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} "${NCCL_INCLUDE_DIR}")
target_link_options(emulator PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
set_source_files_properties(gemm.cpp PROPERTIES COMPILE_OPTIONS "-march=haswell;-O3")

add_library(emulator_nvml SHARED api/nvml.cpp)
set_target_properties(emulator_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)

add_library(planted_faults MODULE planted_faults.cpp)
target_include_directories(planted_faults SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} "${NCCL_INCLUDE_DIR}")
target_link_libraries(planted_faults PRIVATE fmt::fmt)
add_dependencies(emulator emulator_nvml planted_faults)

foreach(program IN ITEMS peftrun probe_quant test_kernels_cuda test_ops)
  configure_file(launcher.in "${folder}/bin/${program}" @ONLY
                 FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
endforeach()
