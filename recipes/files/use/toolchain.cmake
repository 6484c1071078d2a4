# Points CMake at this ROCm root and its default GPU targets. Whatever the user has set is kept.

get_filename_component(_gfxforge_root "$${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)

if(NOT DEFINED ENV{HIPCXX})
  set(CMAKE_HIP_COMPILER "$${_gfxforge_root}/lib/llvm/bin/clang++" CACHE FILEPATH "HIP compiler")
endif()
set(CMAKE_HIP_COMPILER_ROCM_ROOT "$${_gfxforge_root}" CACHE PATH "ROCm root of the HIP compiler")
set(ROCM_PATH "$${_gfxforge_root}" CACHE PATH "ROCm root")
set(ROCM_ROOT "$${_gfxforge_root}" CACHE PATH "ROCm root")
list(APPEND CMAKE_PREFIX_PATH "$${_gfxforge_root}")
list(REMOVE_DUPLICATES CMAKE_PREFIX_PATH)

# Projects read one of three variables. A choice made in any of them becomes the default of the others.
set(_gfxforge_targets "${arch-list}")
foreach(_gfxforge_name AMDGPU_TARGETS GPU_TARGETS CMAKE_HIP_ARCHITECTURES)
  if($${_gfxforge_name})
    set(_gfxforge_targets "$${$${_gfxforge_name}}")
  endif()
endforeach()
foreach(_gfxforge_name AMDGPU_TARGETS GPU_TARGETS CMAKE_HIP_ARCHITECTURES)
  if(NOT DEFINED $${_gfxforge_name})
    set($${_gfxforge_name} "$${_gfxforge_targets}" CACHE STRING "GPU targets to compile for")
  endif()
endforeach()

# Generic targets need a code object version that older compilers do not default to.
if(CMAKE_HIP_ARCHITECTURES MATCHES "-generic")
  set(CMAKE_HIP_FLAGS_INIT "-mcode-object-version=6")
endif()

unset(_gfxforge_root)
unset(_gfxforge_targets)
