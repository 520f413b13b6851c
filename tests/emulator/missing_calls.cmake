# Writes a weak stand-in, which fails with its name, for every call of CUDA's that LibTorch imports or that the runtime and
# NCCL export. Otherwise a call that the emulator lacks would go to the real library, and fail there for want of a driver.
function(emulator_write_missing_calls file)
  set(importers c10_cuda caffe2_nvrtc torch_cpu torch_cuda)
  list(TRANSFORM importers REPLACE ".+" "${TORCH_INSTALL_PREFIX}/lib/lib\\0.so")
  execute_process(COMMAND "${CMAKE_NM}" --dynamic --undefined-only ${importers} OUTPUT_VARIABLE imported
                  COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND "${CMAKE_NM}" --dynamic --defined-only "${CUDA_cudart_LIBRARY}" "${NCCL_LIBRARY}"
                  OUTPUT_VARIABLE exported COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " [TU] (cuda[A-Z]|cu[A-Z]|cublas|cudnn|cufft|curand|cusparse|nccl[A-Z])[A-Za-z0-9_]*" calls
         "${imported}${exported}")
  list(TRANSFORM calls REPLACE " . " "")
  list(REMOVE_DUPLICATES calls)
  # These need no GPU.
  list(FILTER calls EXCLUDE REGEX "^(cudaGetError(Name|String)|ncclGet(ErrorString|LastError|Version))$")
  list(TRANSFORM calls REPLACE ".+" "[[gnu::weak]] void \\0() { fail_for_lack_of(\"\\0\")@semicolon@ }")
  list(JOIN calls "\n" stand_ins)
  set(semicolon ";")
  string(CONFIGURE "${stand_ins}" stand_ins @ONLY)
  file(CONFIGURE OUTPUT "${file}" CONTENT "extern \"C\" {\nvoid fail_for_lack_of(const char*);\n@stand_ins@\n}\n" @ONLY)
endfunction()
