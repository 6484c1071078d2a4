// Compiles against every LLVM. If it does not, the other probes' failures say nothing about the API.
#include <llvm/IR/DIBuilder.h>
