#include "library.h"

__device__ int scale = 7;
__device__ int scaled(int value) { return value * scale; }
