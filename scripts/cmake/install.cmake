# What `cmake --install` puts under the prefix. The program finds its other files from its own place in bin.
install(TARGETS peftrun DESTINATION bin)
if(PEFTRUN_PARQUET)
  install(TARGETS peftrun_parquet DESTINATION lib/peftrun)
endif()
if(TARGET ggml::base)
  install(PROGRAMS "${peftrun_ggml_library}" DESTINATION lib/peftrun)
endif()
install(FILES README.md CHANGELOG.md DESTINATION share/doc/peftrun)
install(DIRECTORY docs DESTINATION share/doc/peftrun)
install(DIRECTORY configs DESTINATION share/peftrun)

# A config's paths start from the working directory, so the installed examples name their data in full.
install(CODE [[
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX NORMALIZE OUTPUT_VARIABLE prefix)
  cmake_path(APPEND prefix share/peftrun OUTPUT_VARIABLE share)
  string(REPLACE "'" "''" quoted_share "${share}")
  file(GLOB_RECURSE examples "$ENV{DESTDIR}${share}/configs/*.yaml")
  foreach(example IN LISTS examples)
    file(READ "${example}" text)
    string(REGEX REPLACE ": (configs/data/[A-Za-z0-9_./-]+)" ": '${quoted_share}/\\1'" text "${text}")
    file(WRITE "${example}" "${text}")
  endforeach()
]])
