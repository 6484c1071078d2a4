# LLVM asks the compiler a hundred questions, one process after another, and that is most of its configure time. Here a
# few programs each ask many at once. If one does not build, nothing is recorded, and LLVM asks those questions itself.
#
# A question belongs here only if LLVM asks it whatever its options are, since an answer on record is always used.

include_guard(GLOBAL)

# _gfxforge_ask(LANGUAGE SOURCE text [FLAGS flag...] [LIBRARIES name...] YES variable... [NO variable...])
function(_gfxforge_ask language)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" SOURCE "FLAGS;LIBRARIES;YES;NO")
  list(GET arg_YES 0 first)
  if(DEFINED ${first})
    return()
  endif()
  string(TOLOWER "questions.${language}" file)
  try_compile(builds SOURCE_FROM_CONTENT ${file} "${arg_SOURCE}" NO_CACHE
    COMPILE_DEFINITIONS ${arg_FLAGS} LINK_LIBRARIES ${arg_LIBRARIES})
  if(NOT builds)
    message(STATUS "gfxforge: leaving ${first} and the checks beside it to LLVM")
    return()
  endif()
  foreach(variable IN LISTS arg_YES arg_NO)
    set(answer "")
    if(variable IN_LIST arg_YES)
      set(answer 1)
    endif()
    if(NOT DEFINED ${variable})
      set(${variable} "${answer}" CACHE INTERNAL "Asked together with other checks")
    endif()
  endforeach()
endfunction()

# Sets `out` to LLVM's variables for the names: `prefix`, and then the name in capitals.
function(_gfxforge_variables out prefix)
  list(TRANSFORM ARGN TOUPPER)
  list(TRANSFORM ARGN REPLACE "^-" "")
  list(TRANSFORM ARGN REPLACE "[/.=-]" _)
  list(TRANSFORM ARGN PREPEND ${prefix})
  set(${out} ${ARGN} PARENT_SCOPE)
endfunction()

function(_gfxforge_ask_c_library)
  set(headers dlfcn.h errno.h fcntl.h fenv.h link.h linux/magic.h pthread.h signal.h sys/ioctl.h sys/mman.h sys/param.h
    sys/resource.h sys/stat.h sys/time.h sys/types.h sysexits.h termios.h unistd.h)
  set(absent_headers CrashReporterClient.h mach/mach.h malloc/malloc.h valgrind/valgrind.h)
  set(functions _Unwind_Backtrace dladdr dlopen futimens futimes getpagesize getrlimit getrusage isatty mallinfo posix_spawn
    pread pthread_getname_np pthread_mutex_lock pthread_rwlock_init pthread_setname_np sbrk setenv setrlimit strerror_r sysconf)

  set(source "#define _GNU_SOURCE\n")
  foreach(header IN LISTS headers ITEMS malloc.h spawn.h stdlib.h string.h sys/inotify.h time.h unwind.h)
    string(APPEND source "#include <${header}>\n")
  endforeach()
  foreach(header IN LISTS absent_headers ITEMS libproc.h malloc_np.h)
    string(APPEND source "#if __has_include(<${header}>)\n#error\n#endif\n")
  endforeach()
  list(JOIN functions ", " addresses)
  string(APPEND source "
    void __register_frame(const void *), __deregister_frame(const void *);
    void *functions[] = {${addresses}, pthread_create, clock_gettime, __register_frame, __deregister_frame};
    int main(int count, char **words) {
      struct stat status = {0};
      functions[0] = __builtin_thread_pointer();
      return __GLIBC__ + FE_ALL_EXCEPT + FE_INEXACT + status.st_mtim.tv_nsec + !functions[count];
    }")

  _gfxforge_variables(present HAVE_ ${headers} ${functions} libdl libpthread librt inotify decl_fe_all_except decl_fe_inexact
    struct_stat_st_mtim_tv_nsec register_frame deregister_frame builtin_thread_pointer)
  _gfxforge_variables(absent HAVE_ ${absent_headers} mallctl malloc_zone_statistics proc_pid_rusage)
  _gfxforge_ask(C SOURCE "${source}" LIBRARIES m pthread dl rt YES ${present} LLVM_USING_GLIBC CLANG_HAVE_RLIMITS NO ${absent})
endfunction()

function(_gfxforge_ask_compilers)
  set(flags -fPIC -fno-semantic-interposition -Werror=date-time -ffunction-sections -fdata-sections)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    list(APPEND flags -Werror=unguarded-availability-new)
    set(warnings -Wgnu-zero-variadic-macro-arguments)
    set(clang_only SUPPORTS_GNU_ZERO_VARIADIC_MACRO_ARGUMENTS_FLAG)
  endif()
  _gfxforge_variables(in_c C_SUPPORTS_ -fno-function-sections ${flags})
  _gfxforge_ask(C SOURCE "int main(void) { return 0; }" FLAGS -Werror -fno-function-sections ${flags} YES ${in_c})

  _gfxforge_variables(in_cxx CXX_SUPPORTS_ ${flags})
  _gfxforge_ask(CXX
    SOURCE "
      #include <atomic>
      #include <cstdint>
      std::atomic<char> a; std::atomic<short> b; std::atomic<int> c; std::atomic<std::uint64_t> d;
      volatile unsigned long e;
      int main() { return ++a + ++b + ++c + ++d + __sync_add_and_fetch(&e, __sync_val_compare_and_swap(&e, 1, 0)); }"
    FLAGS -Werror -fvisibility-inlines-hidden -Wvariadic-macros ${warnings} ${flags}
    YES ${in_cxx} ${clang_only} SUPPORTS_FVISIBILITY_INLINES_HIDDEN_FLAG SUPPORTS_VARIADIC_MACROS_FLAG
      HAVE_CXX_ATOMICS_WITHOUT_LIB HAVE_CXX_ATOMICS64_WITHOUT_LIB LLVM_HAS_ATOMICS)
endfunction()

_gfxforge_ask_c_library()
_gfxforge_ask_compilers()
