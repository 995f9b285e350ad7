#include <llvm/ExecutionEngine/ExecutionEngine.h>
#include <llvm/Object/ObjectFile.h>

/* The C API gives MCJIT no way to load an object. */
extern "C" void add_object(LLVMExecutionEngineRef engine, LLVMMemoryBufferRef bytes) {
    std::unique_ptr<llvm::MemoryBuffer> buffer(llvm::unwrap(bytes));
    auto object = llvm::cantFail(llvm::object::ObjectFile::createObjectFile(*buffer));
    llvm::unwrap(engine)->addObjectFile(
        llvm::object::OwningBinary<llvm::object::ObjectFile>(std::move(object), std::move(buffer)));
}
