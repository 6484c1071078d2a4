// blockDim and gridDim come from hidden arguments, which the headers, the compiler and the runtime must agree on.
#include "check.h"

struct Seen {
  unsigned block_x, block_y, block_z, grid_x, grid_y, grid_z, visits;
};

// A function that is not inlined gets the pointer to the hidden arguments from its caller.
__device__ __attribute__((noinline)) unsigned flat_index() {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  return block * blockDim.x * blockDim.y * blockDim.z + thread;
}

__global__ void record(Seen* out, unsigned count) {
  const unsigned index = flat_index();
  if (index >= count) return;
  Seen& seen = out[index];
  seen = Seen{blockDim.x, blockDim.y, blockDim.z, gridDim.x, gridDim.y, gridDim.z, seen.visits + 1};
}

int main() {
  // All six sizes differ, so that reading one in the place of another shows.
  const dim3 grid(5, 3, 2), block(8, 6, 4);
  const unsigned count = grid.x * grid.y * grid.z * block.x * block.y * block.z;
  Buffer<Seen> out(count);
  record<<<grid, block>>>(out.data(), count);

  for (const Seen& seen : out.read()) {
    EXPECT_EQ(seen.visits, 1);
    EXPECT_EQ(seen.block_x, block.x);
    EXPECT_EQ(seen.block_y, block.y);
    EXPECT_EQ(seen.block_z, block.z);
    EXPECT_EQ(seen.grid_x, grid.x);
    EXPECT_EQ(seen.grid_y, grid.y);
    EXPECT_EQ(seen.grid_z, grid.z);
  }
}
