# Runs the tests of device-libs in SOURCE on the bitcode that is installed in ROOT.
cmake_minimum_required(VERSION 3.21)
project(device-libs-tests NONE)
enable_testing()

include("${LLVM_TOOLS}")
import_llvm_tools(clang FileCheck)

# The tests give clang the project's build folder as the ROCm root.
if(NOT EXISTS "${ROOT}/amdgcn/bitcode/ocml.bc")
  message(FATAL_ERROR "${ROOT} has no device libraries in amdgcn/bitcode")
endif()
set(PROJECT_BINARY_DIR "${ROOT}")

add_subdirectory("${SOURCE}/test/compile" compile)
