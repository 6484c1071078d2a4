# The CMake toolchain file of the libraries that are written in HIP. Their host and GPU code share files, so the root's
# hipcc compiles both, against the pinned libstdc++ and sysroot. The recipe sets ROCM_PATH and GFXFORGE_SYSROOT.

get_filename_component(gfxforge_host "${CMAKE_COMMAND}/../.." ABSOLUTE)
file(GLOB gfxforge_gcc "${gfxforge_host}/lib/gcc/*/*/crtbeginS.o")
get_filename_component(gfxforge_gcc "${gfxforge_gcc}" DIRECTORY)

set(CMAKE_CXX_COMPILER "$ENV{ROCM_PATH}/bin/hipcc" CACHE FILEPATH "" FORCE)
# The root's rocm.cfg would put the build's root in the RUNPATH.
set(CMAKE_CXX_FLAGS "--sysroot=$ENV{GFXFORGE_SYSROOT} --gcc-install-dir=${gfxforge_gcc} -fno-rtlib-add-rpath"
  CACHE STRING "" FORCE)
# ccache would know the compiler by hipcc alone, and miss a change to clang or the device libraries.
set(CMAKE_CXX_COMPILER_LAUNCHER "" CACHE STRING "" FORCE)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH OFF CACHE BOOL "" FORCE)

set(ROCM_PATH "$ENV{ROCM_PATH}" CACHE PATH "")
set(BUILD_TEST OFF CACHE BOOL "")
set(BUILD_BENCHMARK OFF CACHE BOOL "")
set(BUILD_FILE_REORG_BACKWARD_COMPATIBILITY OFF CACHE BOOL "")
set(ROCM_SYMLINK_LIBS OFF CACHE BOOL "")

# Releases differ in which of these they read. hipcc's own default keeps it from asking the machine.
string(REPLACE "," ";" gfxforge_targets "$ENV{HCC_AMDGPU_TARGET}")
set(AMDGPU_TARGETS "${gfxforge_targets}" CACHE STRING "" FORCE)
set(GPU_TARGETS "${gfxforge_targets}" CACHE STRING "" FORCE)
if(gfxforge_targets MATCHES "-generic")
  set(CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS} -mcode-object-version=6" CACHE STRING "" FORCE)
endif()
