// Prints the target ID of each GPU that the HIP runtime can use, such as gfx90a:sramecc+:xnack-.
#include <hip/hip_runtime_api.h>

#include <cstdio>

int main() {
  // Releases differ in the error that they give for a machine with no GPU or no driver.
  int count = 0;
  if (hipGetDeviceCount(&count) != hipSuccess) return 0;

  for (int index = 0; index < count; ++index) {
    hipDeviceProp_t device;
    const hipError_t status = hipGetDeviceProperties(&device, index);
    if (status != hipSuccess) {
      std::fprintf(stderr, "error: hipGetDeviceProperties for GPU %d: %s\n", index, hipGetErrorName(status));
      return 1;
    }
    std::puts(device.gcnArchName);
  }
}
