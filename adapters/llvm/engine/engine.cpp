#include "engine/engine.h"

#include <llvm-c/Core.h>
#include <llvm-c/ExecutionEngine.h>
#include <llvm/IR/Module.h>
#include <map>
#include <mutex>

namespace backstair {
namespace {

struct Attachment {
    bks_jit *jit;
    bool is_in_arena;
};

/* It outlives the program's static engines. */
struct Attachments {
    std::mutex lock;
    std::map<const void *, Attachment> all;
};

Attachments &attachments() {
    static auto *list = new Attachments;
    return *list;
}

bks_status choose_jit(bks_jit *&jit, bks_error *error) {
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

} // namespace

bks_status prepare(bks_jit *&jit, const void *caller, const void *object, bks_error *error) {
    const bks_llvm_users users = {LLVM_VERSION_MAJOR, reinterpret_cast<void *>(LLVMLinkInMCJIT),
                                  caller, object};
    BKS_TRY(bks_llvm_check_release(&users, error));
    return choose_jit(jit, error);
}

bks_status note_attachment(const void *engine, bks_jit *jit, bks_error *error) {
    const std::lock_guard<std::mutex> guard(attachments().lock);
    const auto [known, is_new] = attachments().all.emplace(engine, Attachment{jit, false});
    if (known->second.jit != jit)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "it is attached to another bks_jit already");
    return is_new ? BKS_OK : BKS_END;
}

void note_arena(const void *engine, bks_jit *jit) {
    const std::lock_guard<std::mutex> guard(attachments().lock);
    attachments().all[engine] = {jit, true};
}

bool is_in_arena(const void *engine) {
    const std::lock_guard<std::mutex> guard(attachments().lock);
    const auto known = attachments().all.find(engine);
    return known != attachments().all.end() && known->second.is_in_arena;
}

void forget_attachment(const void *engine) {
    const std::lock_guard<std::mutex> guard(attachments().lock);
    attachments().all.erase(engine);
}

void ask_for_codeview(llvm::Module &module) {
    if (module.getNamedMetadata("llvm.dbg.cu") && !module.getModuleFlag("CodeView"))
        module.addModuleFlag(llvm::Module::Warning, "CodeView", 1);
}

} // namespace backstair

bks_llvm_role backstair::role_of(llvm::StringRef section_name, bool executable, bool writable) {
    /* For mingw, a COMDAT function's unwind info is in ".xdata$name". */
    const llvm::StringRef name = section_name.split('$').first;
    if (executable)
        return BKS_ROLE_CODE;
    if (name == ".eh_frame")
        return BKS_ROLE_EH_FRAME;
    if (name == ".llvm_stackmaps")
        return BKS_ROLE_STACK_MAP;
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
