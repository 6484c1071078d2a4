# With shared libraries, much of a TableGen program lies outside the file that ccache would hash.
if(NOT BUILD_SHARED_LIBS)
  set_property(GLOBAL PROPERTY RULE_LAUNCH_CUSTOM "${CMAKE_CURRENT_LIST_DIR}/launch.sh")
endif()
