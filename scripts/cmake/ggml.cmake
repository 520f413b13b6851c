# ggml's quantizers and GGUF writer, for `export`. Its one library and two headers are copied into the build, since
# their folders also hold another MKL, libcurl and C++ runtime than ours.
find_library(GGML_LIBRARY libggml-base.so.0 HINTS "${PEFTRUN_GGML}/lib" NO_CMAKE_FIND_ROOT_PATH)
find_path(GGML_INCLUDE_DIR gguf.h HINTS "${PEFTRUN_GGML}/include" NO_CMAKE_FIND_ROOT_PATH)
if(NOT GGML_LIBRARY OR NOT GGML_INCLUDE_DIR)
  if(PEFTRUN_GGML)
    message(FATAL_ERROR "PEFTRUN_GGML: ${PEFTRUN_GGML} lacks lib/libggml-base.so.0 or include/gguf.h")
  endif()
  message(WARNING "ggml was not found, so this build cannot export to GGUF; set PEFTRUN_GGML to llama.cpp's prefix")
  return()
endif()

set(peftrun_ggml_library "${CMAKE_BINARY_DIR}/ggml/libggml-base.so.0")
configure_file("${GGML_LIBRARY}" "${peftrun_ggml_library}" COPYONLY)
foreach(header IN ITEMS ggml.h gguf.h)
  configure_file("${GGML_INCLUDE_DIR}/${header}" "${CMAKE_BINARY_DIR}/ggml/${header}" COPYONLY)
endforeach()
add_library(ggml::base SHARED IMPORTED)
set_target_properties(ggml::base PROPERTIES IMPORTED_LOCATION "${peftrun_ggml_library}"
                                            INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_BINARY_DIR}/ggml")
