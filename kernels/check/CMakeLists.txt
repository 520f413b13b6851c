if(PEFTRUN_CPU_BUILD)
  peftrun_import(peftrun_kernels_check "${peftrun_root}")
  return()
endif()

add_library(peftrun_kernels_check STATIC cache_references.cpp check.cpp compare.cpp
            elementwise_references.cpp format.cpp matmul_references.cpp quantized_references.cpp
            recurrent_references.cpp reduction_references.cpp softmax_references.cpp ssd_references.cpp
            stored_matrix.cpp stream_references.cpp trial.cpp)
target_link_libraries(peftrun_kernels_check PUBLIC peftrun_kernels_api)
