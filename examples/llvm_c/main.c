/* example-llvm-c FILE.ll|FILE.bc
 *
 * A JIT for Windows that needs only LLVM-C.dll. It compiles a module to an object, has backstair
 * load that as a DLL with a PDB, and calls its function `run`. */
#include <backstair/crash.h>
#include <backstair/object.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/TargetMachine.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

static void print(void *context, const char *message) {
    (void)context;
    (void)fprintf(stderr, "%s\n", message);
}

static _Noreturn void fail(const char *message) {
    print(NULL, message);
    exit(1);
}

static void print_stack(void) { bks_crash_print_stack(NULL, NULL); }

/* LLVM adds calls of its own, to such functions as __chkstk and memcpy. */
static uint64_t find_symbol(void *context, const char *name) {
    (void)context;
    if (!strcmp(name, "print_stack"))
        return (uintptr_t)print_stack;
    FARPROC found = GetProcAddress(LoadLibraryA("ucrtbase.dll"), name);
    return (uintptr_t)(found ? found : GetProcAddress(GetModuleHandleA("ntdll.dll"), name));
}

/* Without this flag, debug information comes out as DWARF, and the PDB has no locals. */
static void ask_for_codeview(LLVMModuleRef module) {
    static const char flag[] = "CodeView";
    LLVMValueRef one = LLVMConstInt(LLVMInt32TypeInContext(LLVMGetModuleContext(module)), 1, false);
    if (!LLVMGetModuleFlag(module, flag, strlen(flag)))
        LLVMAddModuleFlag(module, LLVMModuleFlagBehaviorWarning, flag, strlen(flag),
                          LLVMValueAsMetadata(one));
}

static LLVMMemoryBufferRef compile(LLVMModuleRef module) {
    static const char triple[] = "x86_64-pc-windows-msvc";
    LLVMTargetRef target;
    LLVMMemoryBufferRef file;
    char *why;
    if (LLVMGetTargetFromTriple(triple, &target, &why))
        fail(why);
    /* A JIT's code model reaches any address. */
    LLVMTargetMachineRef machine = LLVMCreateTargetMachine(
        target, triple, "", "", LLVMCodeGenLevelNone, LLVMRelocDefault, LLVMCodeModelJITDefault);
    ask_for_codeview(module);
    if (LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMObjectFile, &why, &file))
        fail(why);
    LLVMDisposeTargetMachine(machine);
    return file;
}

static bks_object *load(bks_jit *jit, const char *path) {
    LLVMContextRef context = LLVMContextCreate();
    LLVMMemoryBufferRef source;
    LLVMModuleRef module;
    char *why;
    if (LLVMCreateMemoryBufferWithContentsOfFile(path, &source, &why) ||
        LLVMParseIRInContext(context, source, &module, &why))
        fail(why);
    LLVMMemoryBufferRef file = compile(module);
    const bks_object_options options = {.size = sizeof options,
                                        .data = LLVMGetBufferStart(file),
                                        .data_size = LLVMGetBufferSize(file),
                                        .find_symbol = find_symbol};
    bks_object *object;
    bks_error error;
    if (bks_object_load(jit, &options, &object, &error) != BKS_OK)
        fail(error.message);
    LLVMDisposeMemoryBuffer(file);
    LLVMDisposeModule(module);
    LLVMContextDispose(context);
    return object;
}

int main(int argc, char **argv) {
    if (argc != 2)
        fail("usage: example-llvm-c FILE.ll|FILE.bc");
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    const bks_jit_options options = {
        .size = sizeof options, .backing = BKS_BACKING_DLL, .diagnostic = print};
    bks_jit *jit;
    bks_error error;
    if (bks_jit_create(&options, &jit, &error) != BKS_OK)
        fail(error.message);

    bks_object *object = load(jit, argv[1]);
    int (*run)(void) = (int (*)(void))(uintptr_t)bks_object_find_symbol(object, "run");
    if (!run)
        fail("the module has no function `run`");
    printf("run() = %d\n", run());

    bks_object_destroy(object);
    bks_jit_destroy(jit);
    return 0;
}
