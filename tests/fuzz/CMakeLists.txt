# A project of its own, which scripts/fuzz builds with Clang. It compiles only the sources that each parser needs.
cmake_minimum_required(VERSION 3.25)
project(peftrun_fuzz LANGUAGES C CXX)

include(../../scripts/cmake/settings.cmake)
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS")
set(PEFTRUN_TESTS OFF)
include(../../scripts/cmake/dependencies.cmake)
include(../../scripts/cmake/registry.cmake)

# LibTorch was compiled by GCC, which names some templates' symbols as Clang 17 did.
add_compile_options(-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -fclang-abi-compat=17)
add_link_options(-fsanitize=address,undefined,fuzzer)
cmake_path(SET root NORMALIZE "${CMAKE_CURRENT_SOURCE_DIR}/../..")
include_directories("${root}/lib" "${root}" "${CMAKE_BINARY_DIR}/generated")

# parser_library(NAME LINK libs... FILES patterns...), with patterns relative to lib/ and without ".cpp".
function(parser_library name)
  cmake_parse_arguments(ARG "" "" "LINK;FILES" ${ARGN})
  list(TRANSFORM ARG_FILES REPLACE ".+" "${root}/lib/\\0.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARG_FILES})
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
endfunction()

function(fuzz_target name library)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE entry ${library})
endfunction()

parser_library(core LINK spdlog::spdlog fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto Iconv::Iconv
                    PkgConfig::UTF8PROC
               FILES core/files/files core/files/folders core/json* core/console/log core/files/scratch_folder core/sha256 core/files/small_file
                     core/strings core/console/terminal core/units core/text_decoder)
parser_library(unicode LINK core PkgConfig::UTF8PROC FILES text/unicode)
parser_library(jinja LINK unicode FILES text/jinja/*)
parser_library(tokenizer LINK unicode PkgConfig::PCRE2
               FILES text/tokenizer/steps/* text/tokenizer/added_tokens text/tokenizer/bpe text/tokenizer/definition
                     text/tokenizer/tokenizer text/tokenizer/tokenizer_files)
parser_library(rows LINK unicode ZLIB::ZLIB ${CMAKE_DL_LIBS}
               FILES data/readers/*_stream data/readers/*_rows data/readers/csv_records data/readers/data_file
                     data/readers/python_literal data/readers/raw_row data/readers/read_options
                     data/readers/table_layout data/formats/field_names data/formats/row)
parser_library(config LINK core yaml-cpp::yaml-cpp FILES config/*)
peftrun_registry(config/objectives peftrun::config::objectives config/objectives.hpp ObjectiveInfo)
target_compile_options(config PRIVATE -O0)  # Its tables are slow to optimize, and yaml-cpp takes the time.
parser_library(formats LINK core torch
               FILES formats/byte_cursor formats/pickle formats/safetensors formats/stored_tensor formats/torch_file
                     formats/zip_archive)
add_library(entry OBJECT target.cpp)
target_link_libraries(entry PUBLIC core)

fuzz_target(safetensors formats)
fuzz_target(pickle formats)
fuzz_target(tokenizer tokenizer)
fuzz_target(template jinja)
fuzz_target(rows rows)
fuzz_target(config config)
