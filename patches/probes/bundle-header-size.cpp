// AMD's LLVM 20 makes the size of a compressed bundle's header public. Upstream's keeps it private.
#include "clang/Driver/OffloadBundler.h"

constexpr size_t Size = clang::CompressedOffloadBundle::V3HeaderSize;
