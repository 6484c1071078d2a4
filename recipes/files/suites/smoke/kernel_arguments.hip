// Host and device agree on the layout of kernel arguments of mixed sizes and alignments.
#include "check.h"

struct Mixed {
  char tag;
  double scale;
  short offsets[3];
};

__global__ void echo(char small, long long large, bool flag, Mixed mixed, float ratio, int4 vector, long long* out) {
  out[0] = small;
  out[1] = large;
  out[2] = flag;
  out[3] = mixed.tag;
  out[4] = static_cast<long long>(mixed.scale * 4);
  out[5] = mixed.offsets[2];
  out[6] = static_cast<long long>(ratio * 2);
  out[7] = vector.w;
}

int main() {
  Buffer<long long> out(8);
  echo<<<1, 1>>>('a', -(1LL << 40), true, Mixed{'z', 2.25, {1, 2, -3}}, 7.5f, make_int4(4, 5, 6, 7), out.data());

  const auto seen = out.read();
  EXPECT_EQ(seen[0], 'a');
  EXPECT_EQ(seen[1], -(1LL << 40));
  EXPECT_EQ(seen[2], 1);
  EXPECT_EQ(seen[3], 'z');
  EXPECT_EQ(seen[4], 9);
  EXPECT_EQ(seen[5], -3);
  EXPECT_EQ(seen[6], 15);
  EXPECT_EQ(seen[7], 7);
}
