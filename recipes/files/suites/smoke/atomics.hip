// Contended atomics in device and shared memory lose no update. Host memory is left out: atomics there need PCIe's.
#include "check.h"

constexpr int threads = 128, blocks = 8, count = threads * blocks;

struct Totals {
  int sum, largest, smallest, through_shared;
  unsigned bits, swapped;
  unsigned long long wide;
  float halves;
};

__global__ void accumulate(Totals* totals) {
  const int value = blockIdx.x * threads + threadIdx.x + 1;
  atomicAdd(&totals->sum, value);
  atomicMax(&totals->largest, value);
  atomicMin(&totals->smallest, -value);
  atomicOr(&totals->bits, 1u << (value % 32));
  atomicAdd(&totals->wide, 1ULL << 31);
  // Every partial sum is exact, so the order does not matter.
  atomicAdd(&totals->halves, 0.5f);

  // A swap fails only when another has succeeded, so this ends even for threads that run in lockstep.
  unsigned expected, found = 0;
  do {
    expected = found;
    found = atomicCAS(&totals->swapped, expected, expected + 3);
  } while (found != expected);

  __shared__ int arrived;
  if (threadIdx.x == 0) arrived = 0;
  __syncthreads();
  atomicAdd(&arrived, 1);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(&totals->through_shared, arrived);
}

int main() {
  Buffer<Totals> out(1);
  accumulate<<<blocks, threads>>>(out.data());

  const Totals totals = out.read()[0];
  EXPECT_EQ(totals.sum, count * (count + 1) / 2);
  EXPECT_EQ(totals.largest, count);
  EXPECT_EQ(totals.smallest, -count);
  EXPECT_EQ(totals.bits, 0xffffffffu);
  EXPECT_EQ(totals.wide, (1LL << 31) * count);
  EXPECT_EQ(totals.halves * 2, count);
  EXPECT_EQ(totals.swapped, 3 * count);
  EXPECT_EQ(totals.through_shared, count);
}
