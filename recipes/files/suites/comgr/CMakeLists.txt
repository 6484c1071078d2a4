# Builds comgr's tests, in the folder TESTS, against the library that is installed in ROOT.
cmake_minimum_required(VERSION 3.21)
project(comgr-tests C CXX)
enable_testing()

include("${LLVM_TOOLS}")
import_llvm_tools(clang lld llvm-ar)

find_package(Threads REQUIRED)
find_package(amd_comgr REQUIRED CONFIG PATHS "${ROOT}" NO_DEFAULT_PATH)
link_libraries(Threads::Threads)
# The tests include the header by the name that it has in comgr's build tree.
include_directories("${ROOT}/include/amd_comgr")
set(ROCM_INSTALL_PATH "${ROOT}")
add_custom_target(check-comgr)

# Debian's archives leave out the binary fixtures, and some assembly. One absent file would stop every test from building,
# where only those that read it should fail.
function(configure_file input)
  get_filename_component(input "${input}" ABSOLUTE)
  if(EXISTS "${input}")
    _configure_file("${input}" ${ARGN})
  endif()
endfunction()

function(add_custom_target name)
  string(REGEX MATCH "source/[^;]+\\.s$" assembly "${ARGN}")
  if(assembly AND NOT EXISTS "${TESTS}/${assembly}")
    _add_custom_target(${name})
  else()
    _add_custom_target(${name} ${ARGN})
  endif()
endfunction()

add_subdirectory("${TESTS}" test)
