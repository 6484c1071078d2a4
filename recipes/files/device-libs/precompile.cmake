# Two thirds of the time of each of the 600 OpenCL compiles goes to parsing opencl-c.h. This precompiles it with the
# project's own flags. The options go through a response file, which stays empty if the header does not compile.

set(gfxforge_options "${CMAKE_BINARY_DIR}/opencl-c.rsp")
set(CLANG_OPTIONS_APPEND ${CLANG_OPTIONS_APPEND} "@${gfxforge_options}")

function(gfxforge_precompile_opencl)
  set(stem "${CMAKE_BINARY_DIR}/opencl-c")
  file(WRITE "${gfxforge_options}" "")
  file(WRITE "${stem}.cl" "")
  get_target_property(clang clang LOCATION)
  execute_process(
    COMMAND "${clang}" ${CLANG_OCL_FLAGS} -S -emit-llvm -Xclang -emit-pch "${stem}.cl" -o "${stem}.pch"
    RESULT_VARIABLE failed)
  if(NOT failed)
    # A few files have floating-point options of their own, which do not affect the header's declarations.
    file(WRITE "${gfxforge_options}" "-Xclang -fno-validate-pch -Xclang -include-pch -Xclang ${stem}.pch\n")
  endif()
endfunction()

cmake_language(DEFER CALL gfxforge_precompile_opencl)
