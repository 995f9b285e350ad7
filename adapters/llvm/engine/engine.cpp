#include "engine/engine.h"

#include <llvm-c/Core.h>
#include <mutex>

bks_status backstair::choose_jit(bks_jit *&jit, bks_error *error) {
    static std::mutex lock;
    static bks_jit *shared;
    if (jit)
        return BKS_OK;
    const std::lock_guard<std::mutex> guard(lock);
    bks_jit_options options = {};
    options.size = sizeof options;
    options.publish = BKS_PUBLISH_GDB;
    bks_status status = shared ? BKS_OK : bks_jit_create(&options, &shared, error);
    jit = shared;
    return status;
}

bks_llvm_role backstair::role_of(llvm::StringRef section_name, bool executable, bool writable) {
    /* For mingw, a COMDAT function's tables are in ".pdata$name" and ".xdata$name". */
    const llvm::StringRef name = section_name.split('$').first;
    if (executable)
        return BKS_ROLE_CODE;
    if (name == ".eh_frame")
        return BKS_ROLE_EH_FRAME;
    if (name == ".llvm_stackmaps")
        return BKS_ROLE_STACK_MAP;
    if (name == ".pdata")
        return BKS_ROLE_PDATA;
    if (name == ".xdata")
        return BKS_ROLE_XDATA;
    return writable ? BKS_ROLE_DATA : BKS_ROLE_RODATA;
}

/* LLVM names a buffer after its module, or "<in-memory object>" and the like. */
llvm::StringRef backstair::name_of(llvm::StringRef buffer_name) {
    buffer_name.consume_back("-jitted-objectbuffer");
    return buffer_name.take_front() == "<" ? "" : buffer_name;
}

void bks_llvm_add_unwind_tables(LLVMModuleRef module) {
    /* Since LLVM 15 the attribute has a value, and this one asks for every instruction. */
    constexpr uint64_t asynchronous = LLVM_VERSION_MAJOR >= 15 ? 2 : 0;
    const llvm::StringRef name = "uwtable";
    const unsigned kind = LLVMGetEnumAttributeKindForName(name.data(), name.size());
    LLVMAttributeRef attribute =
        LLVMCreateEnumAttribute(LLVMGetModuleContext(module), kind, asynchronous);
    const auto whole_function = static_cast<LLVMAttributeIndex>(LLVMAttributeFunctionIndex);
    for (LLVMValueRef f = LLVMGetFirstFunction(module); f; f = LLVMGetNextFunction(f))
        if (!LLVMIsDeclaration(f))
            LLVMAddAttributeAtIndex(f, whole_function, attribute);
}

bks_jit *bks_llvm_shared_jit(void) {
    bks_jit *jit = nullptr;
    (void)backstair::choose_jit(jit, nullptr);
    return jit;
}

int bks_llvm_version(void) { return LLVM_VERSION_MAJOR; }
