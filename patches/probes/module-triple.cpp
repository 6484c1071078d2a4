// Compiles where a module's target is set with a Triple, and no longer with a string.
#include <llvm/IR/Module.h>
#include <llvm/TargetParser/Triple.h>

void probe(llvm::Module &module, const llvm::Triple &triple) { module.setTargetTriple(triple); }
