find_package(Catch2 3 REQUIRED)

# Makes the program test_NAME of the sources in FOLDER.
function(peftrun_test_program name folder)
  file(GLOB sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE ${ARGN} Catch2::Catch2WithMain)
  target_include_directories(test_${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  peftrun_compile_by_folder(test_${name})
  if(peftrun_gpu IN_LIST ARGN)
    peftrun_use_torch(test_${name})
  else()
    target_compile_options(test_${name} PRIVATE -O0)  # Assertion macros are slow to optimize.
  endif()
endfunction()

function(peftrun_unit_test name)
  peftrun_test_program(${name} unit/${name} ${ARGN})
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
endfunction()

foreach(name IN ITEMS core config hub text)
  peftrun_unit_test(${name} peftrun_${name})
endforeach()
peftrun_unit_test(data peftrun_scorer)
peftrun_unit_test(engine peftrun_doctor peftrun_gpu)
peftrun_unit_test(ops peftrun_doctor peftrun_gpu)

peftrun_test_program(ranks ranks peftrun_doctor peftrun_gpu)
add_test(NAME ranks COMMAND "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} 3 $<TARGET_FILE:test_ranks> --order decl)
# Shared memory alone starts faster, and keeps the test off the network.
set(mpi_settings OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
                 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMP_NUM_THREADS=1 UCX_MEM_EVENTS=no)
set_tests_properties(ranks PROPERTIES ENVIRONMENT "${mpi_settings}" TIMEOUT 300 PROCESSORS 3)

# probes/NAME.cpp is the program probe_NAME, through which the Python tests reach the library of that name.
foreach(name IN ITEMS config hub text data formats quant)
  add_executable(probe_${name} probes/${name}.cpp)
  target_link_libraries(probe_${name} PRIVATE peftrun_${name})
endforeach()
peftrun_use_torch(probe_formats)
peftrun_use_torch(probe_quant)
target_link_libraries(probe_quant PRIVATE peftrun_gpu)
foreach(name IN ITEMS profile logits)
  add_executable(probe_${name} probes/${name}.cpp)
  target_link_libraries(probe_${name} PRIVATE peftrun_train peftrun_gpu)
  peftrun_use_torch(probe_${name})
endforeach()
add_executable(probe_weights probes/weights.cpp)
target_link_libraries(probe_weights PRIVATE peftrun_planner peftrun_gpu)
peftrun_use_torch(probe_weights)
if(PEFTRUN_PARQUET)
  add_dependencies(probe_data peftrun_parquet)
endif()
add_executable(probe_chat probes/chat.cpp)
target_link_libraries(probe_chat PRIVATE peftrun_text)

add_library(dead_disk MODULE probes/dead_disk.cpp)
set_target_properties(dead_disk PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

# scripts/fuzz builds these on their own. They are listed here for the linter.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cpp)
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
target_link_libraries(fuzz_targets PRIVATE peftrun_data peftrun_formats)

if(PEFTRUN_EMULATOR)
  add_subdirectory(emulator EXCLUDE_FROM_ALL)
endif()
