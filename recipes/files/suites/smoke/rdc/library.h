#pragma once

#include <hip/hip_runtime.h>

extern __device__ int scale;
__device__ int scaled(int value);
