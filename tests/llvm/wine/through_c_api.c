/* An engine for a program that has only LLVM-C.dll. Its name is its code model, "large" or "small".
 * Unlike the example, it leaves each module's flags alone. */
#include <backstair/object.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/TargetMachine.h>

#include "shim.h"
#include "windows/check.h"

enum { MOST = 16 };

static bks_jit *jit;
static LLVMTargetMachineRef machine;
static bks_object *objects[MOST];
static size_t object_count;
static const char *names[MOST];
static uint64_t addresses[MOST];
static size_t name_count;

static const char *start(const char *engine_name, bks_jit *owner) {
    static const char triple[] = "x86_64-pc-windows-msvc";
    LLVMTargetRef target;
    char *why;
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    if (LLVMGetTargetFromTriple(triple, &target, &why))
        return why;
    bool is_large = !strcmp(engine_name, "large");
    machine =
        LLVMCreateTargetMachine(target, triple, "", "", LLVMCodeGenLevelDefault, LLVMRelocDefault,
                                is_large ? LLVMCodeModelJITDefault : LLVMCodeModelSmall);
    jit = owner;
    return NULL;
}

static void define(const char *name, uint64_t address) {
    CHECK(name_count < MOST);
    names[name_count] = name;
    addresses[name_count++] = address;
}

static uint64_t find_symbol(void *context, const char *name) {
    (void)context;
    for (size_t i = 0; i < name_count; i++)
        if (!strcmp(names[i], name))
            return addresses[i];
    uint64_t address = 0;
    for (size_t i = 0; i < object_count && !address; i++)
        address = bks_object_find_symbol(objects[i], name);
    return address;
}

static const char *add(const char *unix_path) {
    LLVMMemoryBufferRef source;
    LLVMMemoryBufferRef file;
    LLVMModuleRef module;
    char *why;
    if (LLVMCreateMemoryBufferWithContentsOfFile(unix_path, &source, &why) ||
        LLVMParseIRInContext(LLVMContextCreate(), source, &module, &why) ||
        LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMObjectFile, &why, &file))
        return why;
    const bks_object_options options = {.size = sizeof options,
                                        .data = LLVMGetBufferStart(file),
                                        .data_size = LLVMGetBufferSize(file),
                                        .find_symbol = find_symbol};
    CHECK(object_count < MOST);
    CHECK_OK(bks_object_load(jit, &options, &objects[object_count], &error));
    object_count++;
    LLVMDisposeMemoryBuffer(file);
    return NULL;
}

static const char *find(const char *name, uint64_t *address) {
    *address = find_symbol(NULL, name);
    return *address ? NULL : "no such function";
}

static void stop(void) {
    while (object_count)
        bks_object_destroy(objects[--object_count]);
}

const shim_calls *open_engines(const char *shim_path) {
    static const shim_calls calls = {start, define, add, find, stop};
    (void)shim_path;
    return &calls;
}
