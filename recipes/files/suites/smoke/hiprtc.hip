// hipRTC compiles a kernel for the GPU at hand, and it works on the output of a kernel that was compiled ahead of time.
#include <hip/hiprtc.h>

#include <string>

#include "check.h"

#define CHECK_RTC(call)                                                                  \
  do {                                                                                   \
    const hiprtcResult result_ = (call);                                                 \
    if (result_ != HIPRTC_SUCCESS) FAIL("%s: %s", #call, hiprtcGetErrorString(result_)); \
  } while (false)

constexpr int threads = 64, blocks = 2;

__global__ void fill(int* values) {
  const int index = blockIdx.x * threads + threadIdx.x;
  values[index] = index;
}

// blockDim and fabsf make comgr link the device libraries.
const char source[] = R"(
extern "C" __global__ void scale(int* values) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  values[index] = int(fabsf(float(values[index] * FACTOR))) + 1;
}
)";

static std::vector<char> compile(const std::string& target) {
  hiprtcProgram program;
  CHECK_RTC(hiprtcCreateProgram(&program, source, "scale.hip", 0, nullptr, nullptr));

  const std::string target_option = "--offload-arch=" + target;
  const char* options[] = {target_option.c_str(), "-DFACTOR=-3"};
  size_t size = 0;
  if (hiprtcCompileProgram(program, 2, options) != HIPRTC_SUCCESS) {
    CHECK_RTC(hiprtcGetProgramLogSize(program, &size));
    std::vector<char> log(size + 1);
    CHECK_RTC(hiprtcGetProgramLog(program, log.data()));
    FAIL("hipRTC cannot compile for %s:\n%s", target.c_str(), log.data());
  }

  CHECK_RTC(hiprtcGetCodeSize(program, &size));
  std::vector<char> code(size);
  CHECK_RTC(hiprtcGetCode(program, code.data()));
  CHECK_RTC(hiprtcDestroyProgram(&program));
  return code;
}

int main() {
  hipDeviceProp_t device;
  CHECK(hipGetDeviceProperties(&device, 0));
  const auto code = compile(device.gcnArchName);

  hipModule_t module;
  hipFunction_t scale;
  CHECK(hipModuleLoadData(&module, code.data()));
  CHECK(hipModuleGetFunction(&scale, module, "scale"));

  Buffer<int> values(blocks * threads);
  int* pointer = values.data();
  void* arguments[] = {&pointer};
  fill<<<blocks, threads>>>(pointer);
  finish();
  CHECK(hipModuleLaunchKernel(scale, blocks, 1, 1, threads, 1, 1, 0, nullptr, arguments, nullptr));

  const auto seen = values.read();
  for (int i = 0; i < blocks * threads; ++i) EXPECT_EQ(seen[i], 3 * i + 1);
  CHECK(hipModuleUnload(module));
}
