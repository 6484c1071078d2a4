// Real calls, scratch memory, and one flat pointer that reaches private, shared and device memory.
#include "check.h"

constexpr int threads = 64, length = 48;

__device__ __attribute__((noinline)) int sum(const int* values, int count) {
  int total = 0;
  for (int i = 0; i < count; ++i) total += values[i];
  return total;
}

__global__ void sum_everywhere(const int* in, int* out) {
  const int thread = threadIdx.x;
  __shared__ int shared[threads];
  shared[thread] = 100 * in[thread];
  __syncthreads();

  // The call takes its address, which keeps it out of registers.
  int own[length];
  for (int i = 0; i < length; ++i) own[i] = in[thread] + i;

  out[3 * thread] = sum(own, length);
  out[3 * thread + 1] = sum(shared, thread + 1);
  out[3 * thread + 2] = sum(in, thread + 1);
}

int main() {
  Buffer<int> in(counting(threads)), out(3 * threads);
  sum_everywhere<<<1, threads>>>(in.data(), out.data());

  const auto sums = out.read();
  for (int thread = 0; thread < threads; ++thread) {
    const int n = thread + 1;
    EXPECT_EQ(sums[3 * thread], length * n + length * (length - 1) / 2);
    EXPECT_EQ(sums[3 * thread + 1], 100 * n * (n + 1) / 2);
    EXPECT_EQ(sums[3 * thread + 2], n * (n + 1) / 2);
  }
}
