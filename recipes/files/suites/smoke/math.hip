// The device libraries' functions agree with the host's, in single and double precision.
#include <cmath>
#include <limits>

#include "check.h"

constexpr int count = 64, functions = 8;
const char* const names[functions] = {"sqrt", "exp", "log", "sin", "cos", "atan2", "pow", "erf"};

template <class T>
__host__ __device__ void evaluate(T x, T* out) {
  out[0] = std::sqrt(x);
  out[1] = std::exp(x);
  out[2] = std::log(x);
  out[3] = std::sin(x);
  out[4] = std::cos(x);
  out[5] = std::atan2(x, T(3));
  out[6] = std::pow(x, T(1.75));
  out[7] = std::erf(x);
}

template <class T>
__global__ void evaluate_all(const T* in, T* out) {
  evaluate(in[threadIdx.x], out + threadIdx.x * functions);
}

template <class T>
void compare(const char* type) {
  std::vector<T> values(count);
  for (int i = 0; i < count; ++i) values[i] = T(i + 1) / 8;
  Buffer<T> in(values), out(count * functions);
  evaluate_all<T><<<1, count>>>(in.data(), out.data());

  // Twice the 16 units in the last place that OpenCL allows pow and erf, the loosest of these.
  const double tolerance = 32 * std::numeric_limits<T>::epsilon();
  const auto results = out.read();
  for (int i = 0; i < count; ++i) {
    double expected[functions];
    evaluate<double>(values[i], expected);
    for (int f = 0; f < functions; ++f) {
      const double actual = results[i * functions + f];
      // Written so that a NaN fails.
      if (!(std::fabs(actual - expected[f]) <= tolerance * std::fabs(expected[f]))) {
        FAIL("%s %s(%g) is %.17g, not %.17g", type, names[f], double(values[i]), actual, expected[f]);
      }
    }
  }
}

int main() {
  compare<float>("float");
  compare<double>("double");
}
