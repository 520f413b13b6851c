if(TARGET peftrun_kernels_cpu)
  find_package(Catch2 3 REQUIRED)
  find_package(hwy REQUIRED)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  add_executable(test_kernels_cpu check_test.cpp cpu_test.cpp matmul_test.cpp)
  target_link_libraries(test_kernels_cpu PRIVATE peftrun_kernels_cpu peftrun_kernels_check hwy::hwy
                        OpenMP::OpenMP_CXX Catch2::Catch2WithMain)
  target_compile_options(test_kernels_cpu PRIVATE -O0)  # Assertion macros are slow to optimize.
  add_test(NAME kernels_cpu COMMAND test_kernels_cpu)
endif()

if(TARGET peftrun_kernels_cuda)
  add_executable(test_kernels_cuda gpu_test.cpp)
  target_link_libraries(test_kernels_cuda PRIVATE peftrun_kernels_cuda peftrun_kernels_check)
  set_target_properties(test_kernels_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
  add_test(NAME kernels_cuda COMMAND test_kernels_cuda)
  set_tests_properties(kernels_cuda PROPERTIES SKIP_RETURN_CODE 77)
endif()

# The rest runs the CUDA sources on the host, which a build that has CUDA need not repeat.
if(PEFTRUN_CUDA)
  return()
endif()

add_library(peftrun_cuda_harness STATIC harness/fiber.cpp harness/ptx_instructions.cpp harness/runtime.cpp
            harness/scheduler.cpp)
target_link_libraries(peftrun_cuda_harness PUBLIC peftrun_kernels_api)
target_include_directories(peftrun_cuda_harness PUBLIC harness)
# Only the kernels are instrumented. A misaligned access is a fault on a GPU, so it is one here.
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
target_compile_options(peftrun_cuda_harness INTERFACE ${sanitizers} -O1 -g1 -ffp-contract=off
                       -fno-strict-aliasing -Wno-unknown-pragmas)
target_link_options(peftrun_cuda_harness INTERFACE ${sanitizers})

file(GLOB cuda_sources CONFIGURE_DEPENDS "${peftrun_root}/kernels/cuda/*.cu")
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
add_executable(test_kernels_cuda_on_host host_test.cpp ${cuda_sources})
target_link_libraries(test_kernels_cuda_on_host PRIVATE peftrun_cuda_harness peftrun_kernels_check)
add_test(NAME kernels_cuda_on_host COMMAND test_kernels_cuda_on_host)

add_executable(test_kernels_harness planted_faults.cpp)
target_link_libraries(test_kernels_harness PRIVATE peftrun_cuda_harness)
function(peftrun_planted_fault fault report)
  add_test(NAME kernels_harness_${fault} COMMAND test_kernels_harness ${fault})
  set_tests_properties(kernels_harness_${fault} PROPERTIES PASS_REGULAR_EXPRESSION "${report}")
endfunction()
peftrun_planted_fault(none "wrong results in 0 of 3 orders")
peftrun_planted_fault(index "AddressSanitizer: heap-buffer-overflow")
peftrun_planted_fault(shared_index "AddressSanitizer: use-after-poison")
peftrun_planted_fault(misaligned "misaligned address .* requires 16 byte alignment")
peftrun_planted_fault(no_barrier_before_read "wrong results in 3 of 3 orders")
peftrun_planted_fault(no_barrier_before_reuse "wrong results in 3 of 3 orders")
peftrun_planted_fault(divergent_barrier "divergent barrier at .*planted_faults.cpp")
peftrun_planted_fault(divergent_shuffle "divergent shuffle at .*planted_faults.cpp")
peftrun_planted_fault(launch_shape "CUDA: reverse: invalid configuration argument")
peftrun_planted_fault(default_stream "CUDA: reverse: invalid resource handle")
