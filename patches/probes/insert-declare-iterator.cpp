// Upstream's LLVM 20 takes the insertion point as an iterator. AMD's LLVM 20 takes only an instruction or a block.
#include "llvm/IR/BasicBlock.h"
#include "llvm/IR/DIBuilder.h"

void declare(llvm::DIBuilder &Builder, llvm::Value *Storage, llvm::DILocalVariable *Variable,
             llvm::DIExpression *Expression, const llvm::DILocation *Location, llvm::BasicBlock::iterator Position) {
  Builder.insertDeclare(Storage, Variable, Expression, Location, Position);
}
