// Instantiates rocPRIM's kernels through rocThrust.
#include <thrust/device_vector.h>
#include <thrust/reduce.h>

int main() {
  const thrust::device_vector<int> ones(64, 1);
  return thrust::reduce(ones.begin(), ones.end()) == 64 ? 0 : 1;
}
