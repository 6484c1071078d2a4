# Completes LLVM's `distribution` and `install-distribution` targets with what a fixed list cannot say for every release.
#
#   GFXFORGE_LIBRARIES  libraries to install and export, with all the clang and lld libraries that they link
#   GFXFORGE_OPTIONAL   targets to build and components to install, if this release has them
#   GFXFORGE_BUNDLE     the C++ run-time libraries that the programs load, by file name or path

include_guard(GLOBAL)

# They go into the build tree first, because TableGen runs from there.
function(_gfxforge_bundle)
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
  file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/lib")
  foreach(library IN LISTS GFXFORGE_BUNDLE)
    cmake_path(GET library FILENAME name)
    if(NOT IS_ABSOLUTE "${library}")
      execute_process(COMMAND "${CMAKE_CXX_COMPILER}" ${flags} -print-file-name=${name}
        OUTPUT_VARIABLE library OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    endif()
    set(copy "${CMAKE_BINARY_DIR}/lib/${name}")
    execute_process(COMMAND "${CMAKE_STRIP}" --strip-unneeded -o "${copy}" "${library}" COMMAND_ERROR_IS_FATAL ANY)
    execute_process(COMMAND patchelf --set-rpath "$ORIGIN" "${copy}" COMMAND_ERROR_IS_FATAL ANY)
    install(PROGRAMS "${copy}" DESTINATION lib COMPONENT gfxforge)
  endforeach()
endfunction()

function(_gfxforge_distribute)
  set(queue ${GFXFORGE_LIBRARIES})
  set(seen "")
  while(queue)
    list(POP_FRONT queue library)
    if(library IN_LIST seen OR NOT TARGET ${library})
      continue()
    endif()
    list(APPEND seen ${library})
    get_property(private TARGET ${library} PROPERTY LINK_LIBRARIES)
    get_property(public TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
    string(REGEX MATCHALL "(clang|lld)[A-Z][A-Za-z0-9]*" linked "${private};${public}")
    list(APPEND queue ${linked})
    if(NOT library IN_LIST LLVM_DISTRIBUTION_COMPONENTS)
      string(REGEX REPLACE "^clang.+" ClangTargets export ${library})
      string(REGEX REPLACE "^lld.+" LLDTargets export ${export})
      install(TARGETS ${library} EXPORT ${export} DESTINATION lib COMPONENT gfxforge)
      add_dependencies(distribution ${library})
    endif()
  endwhile()

  # Older releases have no component for these.
  install(DIRECTORY "${LLVM_EXTERNAL_LLD_SOURCE_DIR}/include/" DESTINATION include COMPONENT gfxforge
    FILES_MATCHING PATTERN "*.h")

  add_custom_target(install-gfxforge
    COMMAND "${CMAKE_COMMAND}" --install "${CMAKE_BINARY_DIR}" --component gfxforge USES_TERMINAL)
  add_dependencies(install-gfxforge distribution)
  add_dependencies(install-distribution install-gfxforge)

  foreach(component IN LISTS GFXFORGE_OPTIONAL)
    if(TARGET ${component})
      add_dependencies(distribution ${component})
    endif()
    if(TARGET install-${component})
      add_dependencies(install-distribution install-${component})
    endif()
  endforeach()
endfunction()

_gfxforge_bundle()
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _gfxforge_distribute)
