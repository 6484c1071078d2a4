# Links comgr to LLVM's static archives. An LLVM whose tools use the shared libLLVM also names it in the link interface
# of every clang and lld archive. A comgr linked to it would clash with any other LLVM in the user's process.

function(gfxforge_link_llvm_statically)
  if(NOT TARGET LLVM)
    return()
  endif()

  # The linker takes only the members that it needs. These few need system libraries, or define main().
  set(components ${LLVM_AVAILABLE_LIBS})
  list(FILTER components EXCLUDE REGEX "WindowsManifest|LineEditor|Debuginfod|Exegesis|TableGen|Fuzz|Testing|gtest")
  add_library(gfxforge-llvm-archives INTERFACE IMPORTED)
  foreach(component IN LISTS components)
    if(TARGET ${component})
      get_target_property(type ${component} TYPE)
      if(type STREQUAL "STATIC_LIBRARY")
        target_link_libraries(gfxforge-llvm-archives INTERFACE ${component})
      endif()
    endif()
  endforeach()

  get_directory_property(imported IMPORTED_TARGETS)
  foreach(target IN LISTS imported)
    gfxforge_replace_shared_llvm(${target} INTERFACE_LINK_LIBRARIES)
  endforeach()
  gfxforge_replace_shared_llvm(amd_comgr LINK_LIBRARIES)
endfunction()

function(gfxforge_replace_shared_llvm target property)
  get_target_property(libraries ${target} ${property})
  if(libraries)
    list(TRANSFORM libraries REPLACE "^LLVM$" gfxforge-llvm-archives)
    set_property(TARGET ${target} PROPERTY ${property} ${libraries})
  endif()
endfunction()

# comgr turns SPIR-V off in a plain variable when it misses the translator, so its own cache entry proves nothing.
function(gfxforge_record_spirv)
  if(COMGR_DISABLE_SPIRV OR (DEFINED COMGR_SPIRV_TRANSLATOR_AVAILABLE AND NOT COMGR_SPIRV_TRANSLATOR_AVAILABLE))
    set(COMGR_HAS_SPIRV OFF CACHE BOOL "Whether comgr is built with SPIR-V" FORCE)
  else()
    set(COMGR_HAS_SPIRV ON CACHE BOOL "Whether comgr is built with SPIR-V" FORCE)
  endif()
endfunction()

cmake_language(DEFER CALL gfxforge_link_llvm_statically)
cmake_language(DEFER CALL gfxforge_record_spirv)
