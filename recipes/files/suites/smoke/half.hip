// Arithmetic on __half and on packed pairs. Every value is an integer that half precision holds exactly.
#include "check.h"

#include <hip/hip_fp16.h>

constexpr int count = 32;

struct Seen {
  float square, low, high;
};

__global__ void multiply(const int* in, Seen* out) {
  const float x = in[threadIdx.x];
  const __half single = __float2half(x);
  const __half2 pair = __hfma2(__floats2half2_rn(x, -x), __floats2half2_rn(2, 3), __floats2half2_rn(1, 5));
  out[threadIdx.x] = Seen{__half2float(__hmul(single, single)), __low2float(pair), __high2float(pair)};
}

int main() {
  Buffer<int> in(counting(count));
  Buffer<Seen> out(count);
  multiply<<<1, count>>>(in.data(), out.data());

  const auto seen = out.read();
  for (int x = 1; x <= count; ++x) {
    EXPECT_EQ(seen[x - 1].square, x * x);
    EXPECT_EQ(seen[x - 1].low, 2 * x + 1);
    EXPECT_EQ(seen[x - 1].high, 5 - 3 * x);
  }
}
