# Builds the examples under the FOLDERS of rocm-examples, which is in SOURCE. Upstream's own top level stops at the first
# example that does not configure, so each is tried alone first.
cmake_minimum_required(VERSION 3.21)
project(rocm-examples CXX HIP)
enable_testing()

if(DEFINED ONLY)
  add_subdirectory("${SOURCE}/${ONLY}" "${ONLY}")
  return()
endif()

# Some examples write into their own source folder.
file(COPY "${SOURCE}/" DESTINATION "${CMAKE_BINARY_DIR}/source" NO_SOURCE_PERMISSIONS PATTERN .git EXCLUDE)
set(SOURCE "${CMAKE_BINARY_DIR}/source")

# The trials share one build folder, so that the compilers are examined once.
set(trial "${CMAKE_COMMAND}" -G "${CMAKE_GENERATOR}" -S "${CMAKE_SOURCE_DIR}" -B "${CMAKE_BINARY_DIR}/trial")
foreach(name IN ITEMS SOURCE ROCM_ROOT ROCM_PATH GPU_TARGETS AMDGPU_TARGETS CMAKE_HIP_ARCHITECTURES CMAKE_HIP_COMPILER
    CMAKE_PREFIX_PATH CMAKE_BUILD_TYPE CMAKE_MAKE_PROGRAM)
  string(REPLACE ";" "\\;" value "${${name}}")
  list(APPEND trial "-D${name}=${value}")
endforeach()

function(add_example example)
  execute_process(COMMAND ${trial} "-DONLY=${example}" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE log)
  if(NOT failed)
    add_subdirectory("${SOURCE}/${example}" "${example}")
    return()
  endif()

  string(REGEX REPLACE "[ \n]+" " " log "${log}")
  string(REGEX MATCH "CMake Error.*" error "${log}")
  string(MAKE_C_IDENTIFIER "${example}" target)
  string(REGEX MATCH "(configuration file provided by \"|Could NOT find )([A-Za-z0-9_-]+)" absent "${error}")
  set(package "${CMAKE_MATCH_2}")
  if(absent AND NOT package MATCHES "^hip(rtc|-lang)?$")
    message(STATUS "${example} is disabled: it needs ${package}")
    add_test(NAME "${example}" COMMAND "${CMAKE_COMMAND}" -E false)
    set_tests_properties("${example}" PROPERTIES DISABLED ON)
  else()
    # As a program that does not compile, it fails on a machine with no GPU too.
    string(REGEX REPLACE "[\"\\]" "'" error "${error}")
    file(WRITE "${CMAKE_BINARY_DIR}/${target}.cpp" "#error \"${example} does not configure: ${error}\"\n")
    add_executable(${target} "${CMAKE_BINARY_DIR}/${target}.cpp")
    add_test(NAME "${example}" COMMAND ${target})
  endif()
endfunction()

# An example is the outermost folder whose project has a program or a test.
function(visit folder)
  if(folder MATCHES "/(${LEAVE_OUT})$" OR NOT EXISTS "${SOURCE}/${folder}/CMakeLists.txt")
    return()
  endif()
  file(STRINGS "${SOURCE}/${folder}/CMakeLists.txt" programs REGEX "^ *add_(executable|test)\\(")
  if(programs)
    add_example("${folder}")
    return()
  endif()
  file(GLOB children RELATIVE "${SOURCE}" "${SOURCE}/${folder}/*")
  foreach(child IN LISTS children)
    visit("${child}")
  endforeach()
endfunction()

# These need NVIDIA's compiler, a display, or hipify-perl, which no toolchain here builds.
set(LEAVE_OUT "hello_world_cuda|(opengl|vulkan)_interop.*|sobel_filter|hipify")
# These run the assembler by hand, which takes a real processor.
if("amdgcnspirv" IN_LIST CMAKE_HIP_ARCHITECTURES)
  string(APPEND LEAVE_OUT "|(assembly|llvm_ir)_to_executable")
endif()
foreach(folder IN LISTS FOLDERS)
  visit("${folder}")
endforeach()
