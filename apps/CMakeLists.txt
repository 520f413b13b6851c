peftrun_library(peftrun TORCH PUBLIC peftrun_doctor peftrun_export PRIVATE CLI11::CLI11)

# The library holds main(), so a CUDA build that reuses a CPU build has only to link.
add_executable(peftrun)
target_link_libraries(peftrun PRIVATE peftrun_peftrun peftrun_gpu)
set_property(TARGET peftrun APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../lib/peftrun")  # For ggml.
if(PEFTRUN_PARQUET)
  add_dependencies(peftrun peftrun_parquet)
endif()
