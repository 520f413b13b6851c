find_package(OpenMP REQUIRED COMPONENTS CXX)

if(PEFTRUN_CPU_BUILD)
  peftrun_import(peftrun_kernels_cpu "${peftrun_root}" $<LINK_ONLY:hwy::hwy> $<LINK_ONLY:OpenMP::OpenMP_CXX>)
  return()
endif()

add_library(peftrun_kernels_cpu STATIC backend.cpp matmul.cpp packed.cpp parallel.cpp)
target_link_libraries(peftrun_kernels_cpu PUBLIC peftrun_kernels_api PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
# NF4's nested scale rounds a product before a sum. Where a fused operation is wanted, the code asks for it.
target_compile_options(peftrun_kernels_cpu PRIVATE -ffp-contract=off)
