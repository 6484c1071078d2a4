// Static and dynamic shared memory do not overlap, and barriers order the waves of a block.
#include "check.h"

constexpr int threads = 256, blocks = 4;

__global__ void reverse_and_sum(const int* in, int* reversed, int* sums) {
  __shared__ int partial[threads];
  extern __shared__ int copy[];
  const int thread = threadIdx.x, index = blockIdx.x * threads + thread;

  partial[thread] = in[index];
  copy[thread] = -in[index];
  __syncthreads();
  for (int half = threads / 2; half > 0; half /= 2) {
    if (thread < half) partial[thread] += partial[thread + half];
    __syncthreads();
  }
  reversed[index] = -copy[threads - 1 - thread];
  if (thread == 0) sums[blockIdx.x] = partial[0];
}

int main() {
  const auto values = counting(blocks * threads);
  Buffer<int> in(values), reversed_out(values.size()), sums_out(blocks);
  reverse_and_sum<<<blocks, threads, threads * sizeof(int)>>>(in.data(), reversed_out.data(), sums_out.data());

  const auto reversed = reversed_out.read(), sums = sums_out.read();
  for (int block = 0; block < blocks; ++block) {
    const int first = block * threads;
    int sum = 0;
    for (int i = 0; i < threads; ++i) {
      EXPECT_EQ(reversed[first + i], values[first + threads - 1 - i]);
      sum += values[first + i];
    }
    EXPECT_EQ(sums[block], sum);
  }
}
