// AMD's LLVM 20 and upstream's 21 commit a cache entry explicitly. Upstream's 20 does it in the destructor.
#include "llvm/Support/Caching.h"

llvm::Error commit(llvm::CachedFileStream &Stream) { return Stream.commit(); }
