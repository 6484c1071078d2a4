# Wins back what a shared libLLVM and the host's flags cost the programs that are built.

include_guard(GLOBAL)

# Calls into libLLVM take no detour.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-fno-plt>")

# The host's flags zero each variable, against a fault in those that end up in registers. clang's parser has some of
# several kilobytes, which never do.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 18)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-ftrivial-auto-var-init-max-size=256>")
endif()

function(_gfxforge_speed_up)
  # Sanitizers have their own heap, and choose where the program lies.
  if(TARGET clang AND NOT LLVM_USE_SANITIZER)
    # Each start would otherwise relocate 170,000 pointers.
    target_link_options(clang PRIVATE -no-pie)
    target_sources(clang PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/heap.c")
  endif()
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _gfxforge_speed_up)
