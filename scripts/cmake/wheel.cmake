# What the wheel holds. The programs go to site-packages/peftrun, and a launcher for each to the environment's bin.
function(peftrun_install_program program component)
  install(TARGETS ${program} DESTINATION bin COMPONENT ${component})
  set(version ${PROJECT_VERSION})
  string(REGEX MATCH "^[0-9]+\\.[0-9]+" torch "${Torch_VERSION}")
  set(cuda ${CUDAToolkit_VERSION_MAJOR})
  configure_file(scripts/pip/launcher.sh launchers/${program} @ONLY)
  install(PROGRAMS "${CMAKE_BINARY_DIR}/launchers/${program}" DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT ${component})
endfunction()

peftrun_install_program(peftrun program)
if(PEFTRUN_TESTS)
  set(gpu_kit_programs test_kernels_cuda test_kernels_cpu test_ops probe_quant probe_profile)
  add_custom_target(gpu_kit DEPENDS ${gpu_kit_programs})
  foreach(program IN LISTS gpu_kit_programs)
    peftrun_install_program(${program} gpu_kit)
  endforeach()
endif()

install(TARGETS peftrun_parquet DESTINATION lib/peftrun COMPONENT program)
# The compiler adds its own folder, which auditwheel removes only from files that need a bundled library.
install(CODE [[file(RPATH_REMOVE FILE "${CMAKE_INSTALL_PREFIX}/lib/peftrun/libpeftrun_parquet.so")]] COMPONENT program)
install(FILES README.md CHANGELOG.md DESTINATION "${SKBUILD_DATA_DIR}/share/doc/peftrun" COMPONENT program)
install(DIRECTORY docs DESTINATION "${SKBUILD_DATA_DIR}/share/doc/peftrun" COMPONENT program)
install(DIRECTORY configs DESTINATION "${SKBUILD_DATA_DIR}/share/peftrun" COMPONENT program)

# The compiler's runtime is newer than most hosts'. It keeps its name, so that the process has one, for LibTorch too.
foreach(name IN ITEMS libstdc++.so.6 libgcc_s.so.1)
  find_file(runtime_${name} ${name} PATH_SUFFIXES lib REQUIRED)
  file(REAL_PATH "${runtime_${name}}" runtime)
  install(PROGRAMS "${runtime}" DESTINATION lib RENAME ${name} COMPONENT program)
endforeach()
