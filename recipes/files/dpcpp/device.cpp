// Device code that needs no SYCL header.
__attribute__((sycl_device)) float axpy(float a, float x, float y) { return a * x + y; }
