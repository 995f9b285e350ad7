/* JIT code for debuggers to look at.
 *
 *   dll_debugging object FOLDER OBJECT      prints what dbghelp sees from inside the code
 *   dll_debugging described FOLDER          the same for code that has no object
 *   dll_debugging reload FOLDER OLD NEW     runs one object, and then another in its place */
#include <backstair/frame.h>
#include <backstair/jit.h>
#include <backstair/reload.h>

#include "dll/host.h"

#include <dbghelp.h>

enum { CV_AMD64_RBP = 334, CV_AMD64_RSP = 335 };

static BOOL CALLBACK print_local(SYMBOL_INFO *symbol, ULONG size, void *context) {
    const CONTEXT *registers = context;
    ULONG64 length = 0;
    (void)size;
    SymGetTypeInfo(GetCurrentProcess(), symbol->ModBase, symbol->TypeIndex, TI_GET_LENGTH, &length);
    printf("%s %s %u", symbol->Flags & SYMFLAG_PARAMETER ? "parameter" : "local", symbol->Name,
           (unsigned)length);
    if (symbol->Flags & SYMFLAG_REGREL) {
        uint64_t base = symbol->Register == CV_AMD64_RSP ? registers->Rsp : registers->Rbp;
        printf(" %d", *(const int *)bks_pointer(base + symbol->Address));
    }
    puts("");
    return TRUE;
}

static void print_frame(CONTEXT *registers) {
    HANDLE process = GetCurrentProcess();
    SYMBOL_INFO_PACKAGE symbol = {.si = {.SizeOfStruct = sizeof symbol.si, .MaxNameLen = 256}};
    IMAGEHLP_LINE64 line = {.SizeOfStruct = sizeof line, .FileName = ""};
    DWORD column;
    uint64_t pc = registers->Rip - 1;
    if (!SymFromAddr(process, pc, NULL, &symbol.si))
        memcpy(symbol.si.Name, "?", sizeof "?");
    SymGetLineFromAddr64(process, pc, &column, &line);
    printf("frame %s %s %u\n", symbol.si.Name, line.FileName, (unsigned)line.LineNumber);
    if (SymSetContext(process, &(IMAGEHLP_STACK_FRAME){.InstructionOffset = pc}, NULL))
        SymEnumSymbols(process, 0, "*", print_local, registers);
}

static int jit_frames;

/* dbghelp gets no help here: it finds the function table in the DLL and the names in the PDB. */
static int look_around(int value) {
    HANDLE process = GetCurrentProcess();
    SymSetOptions(SYMOPT_LOAD_LINES | SYMOPT_DEFERRED_LOADS);
    CHECK(SymInitialize(process, NULL, TRUE));
    CONTEXT registers;
    RtlCaptureContext(&registers);
    STACKFRAME64 frame = {.AddrPC = {registers.Rip, 0, AddrModeFlat},
                          .AddrStack = {registers.Rsp, 0, AddrModeFlat},
                          .AddrFrame = {registers.Rbp, 0, AddrModeFlat}};
    for (int depth = 0; depth <= jit_frames; depth++) {
        CHECK(StackWalk64(IMAGE_FILE_MACHINE_AMD64, process, GetCurrentThread(), &frame, &registers,
                          NULL, SymFunctionTableAccess64, SymGetModuleBase64, NULL));
        if (depth)
            print_frame(&registers);
    }
    return value;
}

/* These two leave their files behind for the test to read. */
static void show_object(const char *folder, const char *path) {
    static const char natvis[] = "<AutoVisualizer/>";
    bks_jit *jit = create_jit(BKS_BACKING_DLL, folder);
    bks_region region;
    CHECK_OK(bks_jit_add_natvis(jit, "toy.natvis", "stale", strlen("stale"), &error));
    CHECK_OK(bks_jit_add_natvis(jit, "Toy.natvis", natvis, strlen(natvis), &error));
    outer_function *outer = commit_object(jit, path, "outer", &region);
    jit_frames = 2;
    printf("result %d\n", outer(7, look_around));
}

static void show_described(const char *folder) {
    /* sub $40, %rsp; call *%rdx; nop; add $40, %rsp; ret */
    static const uint8_t code[] = {0x48, 0x83, 0xec, 40,   0xff, 0xd2,
                                   0x90, 0x48, 0x83, 0xc4, 40,   0xc3};
    static const bks_frame_step steps[] = {{4, BKS_FRAME_ALLOCATE, 0, 40},
                                           {-5, BKS_FRAME_EPILOGUE, 0, 0},
                                           {-1, BKS_FRAME_FREE, 0, 40}};
    static const bks_line lines[] = {
        {0, "C:\\relay.toy", 10, 0}, {4, "C:\\relay.toy", 11, 0}, {6, "C:\\relay.toy", 12, 0}};
    bks_jit *jit = create_jit(BKS_BACKING_DLL, folder);
    bks_frame *frame;
    bks_region region;
    const bks_frame_options shape = {.size = sizeof shape, .steps = steps, .step_count = 3};
    CHECK_OK(bks_frame_create(&shape, &frame, &error));
    CHECK_OK(bks_jit_reserve(jit, &(bks_layout){.code_size = sizeof code}, &region, &error));
    memcpy(region.code.write, code, sizeof code);
    const bks_description description = {.size = sizeof description,
                                         .name = "relay",
                                         .frame = frame,
                                         .lines = lines,
                                         .line_count = 3};
    CHECK_OK(bks_jit_commit(jit, &region, &description, 1, &error));
    if (getenv("DELETE_PDB")) {
        char path[MAX_PATH];
        find_pdb(&region, path);
        CHECK(DeleteFileA(path));
    }
    jit_frames = 1;
    printf("result %d\n", ((outer_function *)region.code.address)(7, look_around));
}

static int identity(int value) { return value; }

/* A place for a debugger to stop. */
BKS_NOINLINE void reloaded(void) { (void)fflush(stdout); }

static void reload(const char *folder, const char *old_path, const char *new_path) {
    bks_jit *jit = create_jit(BKS_BACKING_DLL, folder);
    bks_trampolines *trampolines;
    bks_region old;
    bks_region new;
    CHECK_OK(bks_trampolines_create(jit, 1, &trampolines, &error));
    outer_function *outer = bks_trampolines_address(trampolines, 0);
    bks_trampolines_redirect(trampolines, 0, commit_object(jit, old_path, "outer", &old));
    int before = outer(7, identity);
    bks_trampolines_redirect(trampolines, 0, commit_object(jit, new_path, "outer", &new));
    CHECK_OK(bks_jit_retire(jit, &old, 1, &error));
    reloaded();
    printf("results %d %d\n", before, outer(7, identity));
    bks_trampolines_destroy(trampolines);
    bks_jit_destroy(jit);
}

int main(int argc, char **argv) {
    if (argc == 4 && !strcmp(argv[1], "object"))
        show_object(argv[2], argv[3]);
    else if (argc == 3 && !strcmp(argv[1], "described"))
        show_described(argv[2]);
    else if (argc == 5 && !strcmp(argv[1], "reload"))
        reload(argv[2], argv[3], argv[4]);
    else
        return 2;
    return 0;
}
