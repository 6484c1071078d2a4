# Upstream's tests name LLVM's programs as CMake targets. These are the root's, found without LLVM's CMake package,
# which some roots lack and which needs the development files of LLVM's dependencies.
function(import_llvm_tools)
  foreach(tool IN LISTS ARGN)
    find_program(${tool}_PATH ${tool} PATHS "${ROOT}" PATH_SUFFIXES lib/llvm/bin llvm/bin bin NO_DEFAULT_PATH REQUIRED)
    add_executable(${tool} IMPORTED)
    set_target_properties(${tool} PROPERTIES IMPORTED_LOCATION "${${tool}_PATH}")
  endforeach()
endfunction()
