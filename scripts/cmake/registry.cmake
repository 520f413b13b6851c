# peftrun_registry(FOLDER NAMESPACE HEADER RESULT [PARAMETERS])
# Each lib/FOLDER/NAME.cpp defines the function `RESULT NAME(PARAMETERS)` in NAMESPACE, with the types of HEADER.
# This writes FOLDER/registry.hpp, whose kRegistry pairs those functions with their names. So a new file is all that a
# new entry takes.
function(peftrun_registry folder namespace header result)
  file(GLOB sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../lib/${folder}/*.cpp")
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    string(APPEND declarations "${result} ${name}(${ARGN});\n")
    string(APPEND entries "    Entry{\"${name}\", ${name}},\n")
  endforeach()
  file(CONFIGURE OUTPUT "${CMAKE_BINARY_DIR}/generated/${folder}/registry.hpp" CONTENT [[
#pragma once
#include <array>
#include <string_view>
#include <utility>
#include "${header}"
namespace ${namespace} {
${declarations}
using Entry = std::pair<std::string_view, ${result} (*)(${ARGN})>;
inline constexpr std::array kRegistry{
${entries}};
}
]])
endfunction()
