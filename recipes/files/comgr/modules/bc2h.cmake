# Takes the place of comgr's module of this name, which embeds 10 MB of bitcode and precompiled headers as lists of
# numbers. Those take the compiler a quarter of comgr's whole build, and string literals take it no time.
add_executable(bc2h "${CMAKE_CURRENT_LIST_DIR}/bc2h.c")
