// A HIP program that needs the headers, the device libraries (for sinf) and the runtime.
#include <hip/hip_runtime.h>

#include <cstdio>

__global__ void saxpy(float a, const float* x, float* y) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] += a * sinf(x[i]);
}

int main() {
  constexpr unsigned count = 64;
  float* data = nullptr;
  hipError_t status = hipMalloc(&data, 2 * count * sizeof(float));
  if (status == hipSuccess) status = hipMemset(data, 0, 2 * count * sizeof(float));
  if (status == hipSuccess) {
    saxpy<<<1, count>>>(2.0f, data, data + count);
    status = hipDeviceSynchronize();
  }
  std::puts(hipGetErrorName(status));
  return status == hipSuccess ? 0 : 1;
}
