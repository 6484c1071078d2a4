// The runtime finds __device__ and __constant__ variables in the code object, with their initial values.
#include "check.h"

constexpr int count = 16;

__constant__ int weights[count];
__device__ int offset = 100;
__device__ int results[count];

__global__ void weigh() { results[threadIdx.x] = weights[threadIdx.x] * 3 + offset; }

static void expect_results(int expected_offset) {
  weigh<<<1, count>>>();
  finish();
  int seen[count] = {};
  CHECK(hipMemcpyFromSymbol(seen, HIP_SYMBOL(results), sizeof seen));
  for (int i = 0; i < count; ++i) EXPECT_EQ(seen[i], (i + 1) * 3 + expected_offset);
}

int main() {
  CHECK(hipMemcpyToSymbol(HIP_SYMBOL(weights), counting(count).data(), count * sizeof(int)));
  expect_results(100);

  const int changed = -7;
  CHECK(hipMemcpyToSymbol(HIP_SYMBOL(offset), &changed, sizeof changed));
  expect_results(changed);
}
