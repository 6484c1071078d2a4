// With -fgpu-rdc, a kernel uses a function and a variable that another file defines.
#include "check.h"
#include "rdc/library.h"

constexpr int count = 64;

__global__ void call_library(int* values) { values[threadIdx.x] = scaled(values[threadIdx.x]) + scale; }

int main() {
  Buffer<int> values(counting(count));
  call_library<<<1, count>>>(values.data());

  const auto seen = values.read();
  for (int i = 0; i < count; ++i) EXPECT_EQ(seen[i], (i + 1) * 7 + 7);
}
