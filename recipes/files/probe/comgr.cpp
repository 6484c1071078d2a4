// Prints comgr's version or, given "targets", the targets that it knows.
#include <amd_comgr/amd_comgr.h>

#include <cstdio>
#include <string>

int main(int argc, char **argv) {
  if (argc > 1 && std::string(argv[1]) == "targets") {
    size_t count = 0;
    amd_comgr_get_isa_count(&count);
    for (size_t index = 0; index < count; ++index) {
      const char *name = nullptr;
      if (amd_comgr_get_isa_name(index, &name) == AMD_COMGR_STATUS_SUCCESS) std::puts(name);
    }
    return 0;
  }
  size_t major = 0, minor = 0;
  amd_comgr_get_version(&major, &minor);
  std::printf("%zu.%zu\n", major, minor);
}
