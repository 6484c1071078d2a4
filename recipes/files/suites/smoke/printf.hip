// A kernel's printf reaches the host's standard output.
#include <unistd.h>

#include <cstring>

#include "check.h"

constexpr int threads = 4;

__global__ void greet() { printf("<thread %d: %s %.2f %lld>\n", int(threadIdx.x), "text", 1.5, 1LL << 40); }

int main() {
  // printf needs PCIe atomics. HIP 5 cannot say whether they work, and leaves an error that must be cleared.
  int atomics = 0;
  if (hipDeviceGetAttribute(&atomics, hipDeviceAttributeHostNativeAtomicSupported, 0) == hipSuccess && !atomics) {
    std::puts("This GPU has no PCIe atomics.");
    return 77;
  }
  static_cast<void>(hipGetLastError());

  // Messages of failure go to the standard error, which stays as it is.
  std::FILE* capture = std::tmpfile();
  if (!capture || dup2(fileno(capture), STDOUT_FILENO) < 0) FAIL("cannot redirect the standard output");

  greet<<<1, threads>>>();
  finish();
  std::fflush(stdout);

  // The runtime writes here too when its logging is on.
  const off_t size = lseek(fileno(capture), 0, SEEK_END);
  if (size < 0) FAIL("cannot measure the output");
  std::vector<char> text(size + 1);
  EXPECT_EQ(pread(fileno(capture), text.data(), size, 0), size);

  for (int thread = 0; thread < threads; ++thread) {
    char line[64];
    std::snprintf(line, sizeof line, "<thread %d: text 1.50 1099511627776>", thread);
    if (!std::strstr(text.data(), line)) FAIL("%s is not in the output:\n%s", line, text.data());
  }
}
