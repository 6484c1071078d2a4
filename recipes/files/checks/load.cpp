// Calls the HIP runtime, and loads each library named on the command line, in a process that has the machine's own
// libstdc++. It passes with or without a GPU.
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>

#include <iostream>
#include <stdexcept>

int main(int argc, char** argv) try {
  int devices = 0;
  const hipError_t status = hipGetDeviceCount(&devices);
  std::cout << "hipGetDeviceCount: " << hipGetErrorName(status) << ", " << devices << " devices\n";

  for (int i = 1; i < argc; ++i) {
    if (!dlopen(argv[i], RTLD_NOW)) throw std::runtime_error(dlerror());
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
