#include "startup.h"

#include <llvm-c/Core.h>
#include <stdlib.h>

int __cxa_atexit(void (*function)(void *), void *argument, void *owner);

static LLVMValueRef host_address(LLVMModuleRef module, uintptr_t address, LLVMTypeRef pointer) {
    LLVMTypeRef integer = LLVMInt64TypeInContext(LLVMGetModuleContext(module));
    return LLVMConstIntToPtr(LLVMConstInt(integer, address, false), pointer);
}

static void bind_to_host(LLVMModuleRef module, LLVMValueRef declared, uintptr_t address) {
    if (declared && LLVMIsDeclaration(declared))
        LLVMReplaceAllUsesWith(declared, host_address(module, address, LLVMTypeOf(declared)));
}

typedef struct hook {
    uint64_t priority;
    unsigned position;
    LLVMValueRef function;
} hook;

static int by_priority(const void *a, const void *b) {
    const hook *left = a;
    const hook *right = b;
    if (left->priority != right->priority)
        return left->priority < right->priority ? -1 : 1;
    return left->position < right->position ? -1 : 1;
}

/* Replaces a list of hooks with a call of each, or with a call of atexit() for each. */
static bool call_hooks(LLVMModuleRef module, LLVMBuilderRef builder, const char *name,
                       bool at_exit) {
    LLVMValueRef global = LLVMGetNamedGlobal(module, name);
    LLVMValueRef list = global ? LLVMGetInitializer(global) : NULL;
    if (!list || !LLVMIsAConstantArray(list))
        return true;
    unsigned length = (unsigned)LLVMGetNumOperands(list);
    hook *hooks = calloc(length, sizeof *hooks);
    if (!hooks)
        return false;
    size_t count = 0;
    for (unsigned i = 0; i < length; i++) {
        LLVMValueRef entry = LLVMGetOperand(list, i);
        if (LLVMIsAConstantStruct(entry) && LLVMIsAConstantInt(LLVMGetOperand(entry, 0)) &&
            !LLVMIsNull(LLVMGetOperand(entry, 1)))
            hooks[count++] = (hook){LLVMConstIntGetZExtValue(LLVMGetOperand(entry, 0)), i,
                                    LLVMGetOperand(entry, 1)};
    }
    qsort(hooks, count, sizeof *hooks, by_priority);
    LLVMTypeRef nothing = LLVMVoidTypeInContext(LLVMGetModuleContext(module));
    for (size_t i = 0; i < count; i++) {
        LLVMTypeRef parameter = LLVMTypeOf(hooks[i].function);
        LLVMTypeRef type = LLVMFunctionType(nothing, &parameter, at_exit, false);
        LLVMValueRef callee =
            at_exit ? host_address(module, (uintptr_t)atexit, LLVMPointerType(type, 0))
                    : hooks[i].function;
        LLVMBuildCall2(builder, type, callee, &hooks[i].function, at_exit, "");
    }
    free(hooks);
    LLVMDeleteGlobal(global);
    return true;
}

bool add_startup(LLVMModuleRef module) {
    /* LLJIT would keep these handlers to itself, and never run them. */
    static char owner;
    bind_to_host(module, LLVMGetNamedFunction(module, "atexit"), (uintptr_t)atexit);
    bind_to_host(module, LLVMGetNamedFunction(module, "__cxa_atexit"), (uintptr_t)__cxa_atexit);
    bind_to_host(module, LLVMGetNamedGlobal(module, "__dso_handle"), (uintptr_t)&owner);

    LLVMContextRef context = LLVMGetModuleContext(module);
    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(context), NULL, 0, false);
    LLVMValueRef function = LLVMAddFunction(module, STARTUP_FUNCTION, type);
    /* Otherwise LLVM might emit tables for the whole module on this function's account. */
    unsigned nounwind = LLVMGetEnumAttributeKindForName("nounwind", sizeof "nounwind" - 1);
    LLVMAddAttributeAtIndex(function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                            LLVMCreateEnumAttribute(context, nounwind, 0));
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(context);
    LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlockInContext(context, function, ""));
    bool done = call_hooks(module, builder, "llvm.global_dtors", true) &&
                call_hooks(module, builder, "llvm.global_ctors", false);
    LLVMBuildRetVoid(builder);
    LLVMDisposeBuilder(builder);
    return done;
}
