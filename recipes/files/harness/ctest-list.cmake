# cmake -P ctest-list.cmake, in a build folder: writes its tests to ctest-list.txt.
# `ctest --show-only` leaves out the command of a test whose program did not build, which is just when it is needed.
#
# Each record is "test" or "properties", the folder and the arguments. Fields end with the byte 31, and records with 30.

cmake_policy(VERSION 3.21)
string(ASCII 31 field_end)
string(ASCII 30 record_end)
set(list_file "${CMAKE_CURRENT_BINARY_DIR}/ctest-list.txt")
file(WRITE "${list_file}" "")

# The arguments are read one by one, since a list would lose empty ones and split those with semicolons.
set(record [[
  set(text "${kind}${field_end}${folder}${field_end}")
  math(EXPR last "${ARGC} - 1")
  foreach(index RANGE ${last})
    string(APPEND text "${ARGV${index}}${field_end}")
  endforeach()
  file(APPEND "${list_file}" "${text}${record_end}")
]])

function(add_test)
  set(kind test)
  cmake_language(EVAL CODE "${record}")
endfunction()

function(set_tests_properties)
  set(kind properties)
  cmake_language(EVAL CODE "${record}")
endfunction()

function(set_directory_properties)
endfunction()

function(subdirs)
  set(parent "${folder}")
  foreach(folder IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY "${parent}" NORMALIZE)
    include("${folder}/CTestTestfile.cmake" OPTIONAL)
  endforeach()
endfunction()

set(folder "${CMAKE_CURRENT_BINARY_DIR}")
include("${folder}/CTestTestfile.cmake" OPTIONAL)
