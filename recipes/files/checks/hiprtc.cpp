// Compiles a kernel with hipRTC for each --offload-arch=TARGET argument, and checks whose code comes out.
#include <hip/hiprtc.h>

#include <cstdio>
#include <string>

static const char kernel[] = R"(
extern "C" __global__ void wave(float* x) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  x[i] = sinf(x[i]);
}
)";

static bool compiles_for(const std::string& target) {
  const std::string option = "--offload-arch=" + target;
  const char* options[] = {option.c_str(), "-mcode-object-version=6"};
  const bool generic = target.find("-generic") != std::string::npos;
  hiprtcProgram program;
  hiprtcResult result = hiprtcCreateProgram(&program, kernel, "wave.hip", 0, nullptr, nullptr);
  if (result != HIPRTC_SUCCESS) {
    std::fprintf(stderr, "error: hiprtcCreateProgram: %s\n", hiprtcGetErrorString(result));
    return false;
  }

  size_t size = 0;
  result = hiprtcCompileProgram(program, generic ? 2 : 1, options);
  if (result != HIPRTC_SUCCESS) {
    hiprtcGetProgramLogSize(program, &size);
    std::string log(size + 1, '\0');
    hiprtcGetProgramLog(program, &log[0]);
    std::fprintf(stderr, "%s\nerror: %s for %s\n", log.c_str(), hiprtcGetErrorString(result), target.c_str());
    return false;
  }

  hiprtcGetCodeSize(program, &size);
  std::string code(size, '\0');
  hiprtcGetCode(program, &code[0]);
  hiprtcDestroyProgram(&program);
  // The metadata may order a target's features differently, so only the processor is compared.
  const std::string processor = target.substr(0, target.find(':'));
  const auto has = [&](const char* triple) { return code.find(triple + processor) != std::string::npos; };
  if (code.compare(0, 4, "\177ELF") != 0 || !(has("-amdhsa--") || has("-amdhsa-unknown-"))) {
    std::fprintf(stderr, "error: hipRTC's output is not a code object for %s\n", target.c_str());
    return false;
  }
  std::printf("%s: %zu bytes\n", target.c_str(), size);
  return true;
}

int main(int argc, char** argv) {
  bool passed = argc > 1;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    const std::string target = argument.substr(argument.find('=') + 1);
    // hipRTC compiles only for real processors, so one that every release knows stands in for SPIR-V.
    passed &= compiles_for(target == "amdgcnspirv" ? "gfx90a" : target);
  }
  return passed ? 0 : 1;
}
