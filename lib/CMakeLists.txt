# One library a folder, lowest layer first. A folder includes only folders on earlier layers.
peftrun_library(core PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
                PRIVATE spdlog::spdlog OpenSSL::Crypto Iconv::Iconv PkgConfig::UTF8PROC)

set_property(SOURCE core/version.cpp PROPERTY COMPILE_DEFINITIONS PEFTRUN_VERSION="${PROJECT_VERSION}")
set_property(SOURCE core/built_with.cpp PROPERTY COMPILE_DEFINITIONS PEFTRUN_BUILT_WITH="${peftrun_built_with}")

peftrun_library(config PUBLIC peftrun_core PRIVATE yaml-cpp::yaml-cpp)
peftrun_registry(config/objectives peftrun::config::objectives config/objectives.hpp ObjectiveInfo)
if(PEFTRUN_HUB)
  peftrun_library(hub PUBLIC peftrun_core PRIVATE CURL::libcurl EXCLUDE http_absent)
else()
  peftrun_library(hub PUBLIC peftrun_core EXCLUDE _curl)
endif()
if(NOT PEFTRUN_CPU_BUILD)  # No job spends its time in these.
  target_compile_options(peftrun_config PRIVATE $<$<CONFIG:Release>:-O1>)
  target_compile_options(peftrun_hub PRIVATE $<$<CONFIG:Release>:-O1>)
endif()
peftrun_library(text PUBLIC peftrun_core PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)

peftrun_library(data PUBLIC peftrun_config peftrun_text PRIVATE peftrun_hub ZLIB::ZLIB ${CMAKE_DL_LIBS} EXCLUDE /parquet/)
if(PEFTRUN_PARQUET)
  # A module beside the programs, so that only a job that reads Parquet pays for loading Arrow.
  add_library(peftrun_parquet MODULE data/readers/parquet/parquet_file.cpp)
  target_include_directories(peftrun_parquet PRIVATE .)
  target_link_libraries(peftrun_parquet PRIVATE Parquet::parquet_shared)
  set_target_properties(peftrun_parquet PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
endif()
peftrun_library(scorer PUBLIC peftrun_data PRIVATE PkgConfig::PCRE2)

peftrun_library(device TORCH PUBLIC peftrun_core peftrun_kernels_cpu EXCLUDE no_cuda)

peftrun_library(formats TORCH PUBLIC peftrun_device)
peftrun_library(comm TORCH PUBLIC peftrun_device peftrun_config MPI::MPI_C EXCLUDE no_nccl)

peftrun_library(quant TORCH PUBLIC peftrun_formats PRIVATE peftrun_text)

peftrun_library(ops TORCH PUBLIC peftrun_quant)

peftrun_library(model TORCH PUBLIC peftrun_ops)
peftrun_registry(model/families peftrun::families model/family.hpp Family)

peftrun_library(adapter TORCH PUBLIC peftrun_model peftrun_config peftrun_text PRIVATE PkgConfig::PCRE2)

peftrun_library(shard TORCH PUBLIC peftrun_model peftrun_comm)
peftrun_library(merge TORCH PUBLIC peftrun_adapter peftrun_comm peftrun_hub PRIVATE peftrun_data)

peftrun_library(engine TORCH PUBLIC peftrun_adapter peftrun_shard peftrun_data)

peftrun_library(generate TORCH PUBLIC peftrun_engine)

peftrun_library(objective TORCH PUBLIC peftrun_engine)
peftrun_registry(objective/objectives peftrun::objectives objective/objective.hpp ObjectiveKind)
peftrun_library(optim TORCH PUBLIC peftrun_engine)
if(TARGET ggml::base)
  peftrun_library(export TORCH PUBLIC peftrun_merge PRIVATE peftrun_generate ggml::base EXCLUDE no_ggml)
else()
  peftrun_library(export TORCH PUBLIC peftrun_merge PRIVATE peftrun_generate EXCLUDE ggml_calls)
endif()

peftrun_library(planner TORCH PUBLIC peftrun_objective peftrun_generate)

peftrun_library(job TORCH PUBLIC peftrun_planner peftrun_generate peftrun_merge)

peftrun_library(run TORCH PUBLIC peftrun_job)

peftrun_library(report TORCH PUBLIC peftrun_run)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/trackers/wandb_bridge.py)
file(READ report/trackers/wandb_bridge.py wandb_bridge)
file(CONFIGURE OUTPUT "${CMAKE_BINARY_DIR}/generated/report/trackers/wandb_bridge.hpp" @ONLY CONTENT
     "#pragma once\nnamespace peftrun {\nconstexpr const char* kWandbBridge = R\"py(@wandb_bridge@)py\";\n}\n")

peftrun_library(train TORCH PUBLIC peftrun_report peftrun_optim peftrun_scorer)

peftrun_library(doctor TORCH PUBLIC peftrun_train peftrun_kernels_check)

# What device/gpu.hpp and comm/nccl_collectives.hpp declare. Every program links these objects.
if(PEFTRUN_CUDA)
  add_library(peftrun_gpu OBJECT device/cuda/gpu.cpp device/cuda/streams.cpp device/cuda/torch_settings.cpp
                                 comm/cuda/nccl_collectives.cpp)
  target_link_libraries(peftrun_gpu PUBLIC peftrun_kernels_cuda NCCL::nccl)
else()
  add_library(peftrun_gpu OBJECT device/no_cuda.cpp comm/no_nccl.cpp)
endif()
target_link_libraries(peftrun_gpu PUBLIC peftrun_comm)
peftrun_use_torch(peftrun_gpu)
