// Shuffles and votes, for waves of 32 or 64 lanes. SPIR-V learns its wave size only when it is finalised, so nothing
// here takes it for a constant.
#include "check.h"

// Whole waves of either size.
constexpr int threads = 128;

struct Seen {
  int size, lane, from_last, from_next, sum, any, all;
  unsigned long long ballot;
};

__global__ void exchange(Seen* out) {
  const int size = warpSize, lane = __lane_id(), value = threadIdx.x + 1;
  Seen seen;
  seen.size = size;
  seen.lane = lane;
  seen.from_last = __shfl(value, size - 1);
  seen.from_next = __shfl_down(value, 1);
  seen.sum = value;
  for (int mask = size / 2; mask > 0; mask /= 2) seen.sum += __shfl_xor(seen.sum, mask);
  seen.any = __any(value == threads);
  seen.all = __all(value != 1);
  seen.ballot = __ballot(lane % 3 == 0);
  out[threadIdx.x] = seen;
}

int main() {
  int size = 0;
  CHECK(hipDeviceGetAttribute(&size, hipDeviceAttributeWarpSize, 0));
  if (size != 32 && size != 64) FAIL("the runtime reports waves of %d lanes", size);
  unsigned long long every_third = 0;
  for (int lane = 0; lane < size; lane += 3) every_third |= 1ULL << lane;

  Buffer<Seen> out(threads);
  exchange<<<1, threads>>>(out.data());

  const auto all_seen = out.read();
  for (int thread = 0; thread < threads; ++thread) {
    const Seen& seen = all_seen[thread];
    const int lane = thread % size, first = thread - lane;
    EXPECT_EQ(seen.size, size);
    EXPECT_EQ(seen.lane, lane);
    EXPECT_EQ(seen.from_last, first + size);
    // The last lane has no next one, and keeps its own value.
    EXPECT_EQ(seen.from_next, lane == size - 1 ? thread + 1 : thread + 2);
    EXPECT_EQ(seen.sum, size * first + size * (size + 1) / 2);
    EXPECT_EQ(seen.any != 0, first + size == threads);
    EXPECT_EQ(seen.all != 0, first != 0);
    EXPECT_EQ(seen.ballot, every_third);
  }
}
