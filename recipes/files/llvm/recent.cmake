# What the recipe's precompiled headers need of LLVM 22 and later.

include_guard(GLOBAL)

# LLVM 23 precompiles a few general headers by itself, and a target can have only one. The recipe's tables fit each
# library more closely and fall back per file, so LLVM's own requests are ignored.
function(target_precompile_headers)
endfunction()

# TargetLibraryInfo.h needs a generated file, for which this one user of that header's table does not wait.
function(_gfxforge_order_headers)
  if(TARGET LLVMCFGuard AND TARGET analysis_gen)
    add_dependencies(LLVMCFGuard analysis_gen)
  endif()
endfunction()

cmake_language(DEFER CALL _gfxforge_order_headers)
