// What the smoke tests share. Any error ends the program with status 1, so none can pass without a GPU.
#pragma once

#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define FAIL(...)                                                \
  do {                                                           \
    std::fprintf(stderr, "%s:%d: error: ", __FILE__, __LINE__);  \
    std::fprintf(stderr, __VA_ARGS__);                           \
    std::fputc('\n', stderr);                                    \
    std::exit(1);                                                \
  } while (false)

#define CHECK(call)                                                            \
  do {                                                                         \
    const hipError_t status_ = (call);                                         \
    if (status_ != hipSuccess) FAIL("%s: %s", #call, hipGetErrorName(status_)); \
  } while (false)

#define EXPECT_EQ(actual, expected)                                                        \
  do {                                                                                     \
    const long long actual_ = (actual), expected_ = (expected);                            \
    if (actual_ != expected_) FAIL("%s is %lld, not %lld", #actual, actual_, expected_);   \
  } while (false)

// Waits for the kernels launched so far. A launch reports its error only through hipGetLastError.
inline void finish() {
  CHECK(hipGetLastError());
  CHECK(hipDeviceSynchronize());
}

// An array in device memory, which starts as zeros unless values are given.
template <class T>
class Buffer {
 public:
  explicit Buffer(size_t count) : Buffer(std::vector<T>(count)) {}
  explicit Buffer(const std::vector<T>& values) : count_(values.size()) {
    CHECK(hipMalloc(&data_, bytes()));
    CHECK(hipMemcpy(data_, values.data(), bytes(), hipMemcpyHostToDevice));
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { CHECK(hipFree(data_)); }

  T* data() const { return data_; }
  size_t bytes() const { return count_ * sizeof(T); }

  std::vector<T> read() const {
    finish();
    std::vector<T> values(count_);
    CHECK(hipMemcpy(values.data(), data_, bytes(), hipMemcpyDeviceToHost));
    return values;
  }

 private:
  T* data_ = nullptr;
  size_t count_;
};

// 1, 2, 3 and so on: no value is the zero that a kernel leaves behind if it does not run.
inline std::vector<int> counting(int count) {
  std::vector<int> values(count);
  for (int i = 0; i < count; ++i) values[i] = i + 1;
  return values;
}
