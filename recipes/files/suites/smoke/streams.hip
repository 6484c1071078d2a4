// Copies and kernels keep their order within a stream, and an event orders one stream after another.
#include "check.h"

constexpr int threads = 256, count = 64 * threads;

__global__ void step(int* values, int factor, int addend) {
  int& value = values[blockIdx.x * threads + threadIdx.x];
  value = value * factor + addend;
}

int main() {
  Buffer<int> values(count);
  int* pinned = nullptr;
  CHECK(hipHostMalloc(&pinned, values.bytes()));
  for (int i = 0; i < count; ++i) pinned[i] = i;
  // These streams do not wait for the default one, which filled the buffer.
  finish();

  hipStream_t first, second;
  hipEvent_t handed_over;
  CHECK(hipStreamCreateWithFlags(&first, hipStreamNonBlocking));
  CHECK(hipStreamCreateWithFlags(&second, hipStreamNonBlocking));
  CHECK(hipEventCreate(&handed_over));

  // The steps do not commute, so any other order gives other values.
  CHECK(hipMemcpyAsync(values.data(), pinned, values.bytes(), hipMemcpyHostToDevice, first));
  step<<<count / threads, threads, 0, first>>>(values.data(), 2, 1);
  CHECK(hipGetLastError());
  CHECK(hipEventRecord(handed_over, first));
  CHECK(hipStreamWaitEvent(second, handed_over, 0));
  step<<<count / threads, threads, 0, second>>>(values.data(), 3, 5);
  CHECK(hipGetLastError());
  CHECK(hipMemcpyAsync(pinned, values.data(), values.bytes(), hipMemcpyDeviceToHost, second));
  CHECK(hipStreamSynchronize(second));

  for (int i = 0; i < count; ++i) EXPECT_EQ(pinned[i], (i * 2 + 1) * 3 + 5);

  CHECK(hipEventDestroy(handed_over));
  CHECK(hipStreamDestroy(first));
  CHECK(hipStreamDestroy(second));
  CHECK(hipHostFree(pinned));
}
