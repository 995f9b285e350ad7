/* backstair-lli: runs an LLVM IR file under a JIT with the library attached. */
#include <backstair/crash.h>
#include <dlfcn.h>
#include <getopt.h>
#include <llvm-c/Core.h>
#include <llvm-c/ErrorHandling.h>
#include <llvm-c/Support.h>
#include <llvm-c/TargetMachine.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef HAVE_LIBDW
#include <backstair/libdw.h>
#endif

#include "engine.h"
#include "startup.h"

enum { EXIT_BAD_INPUT = 1, EXIT_USAGE = 2 };

/* Laid out as backstair's help is, for the scripts in tools/completion. */
static const char usage[] =
    "Usage: backstair-lli [OPTION]... FILE.ll|FILE.bc [ARG]...\n"
    "\n"
    "Runs the file's main() in this process and exits with its status. Undefined symbols come\n"
    "from this process, the bks_* functions too. A crash prints a trace to stderr.\n"
    "\n"
    "Options:\n"
    "  --engine mcjit|orc-rtdyld|orc-jitlink  the JIT to use (orc-jitlink)\n"
    "  --load FILE    load a shared library first; may be repeated\n"
    "  --llvm OPTION  give LLVM one of its own options; may be repeated\n"
    "  --no-uwtable   do not give every function an unwind table\n"
    "  --help         print this help\n"
    "  --version      print the version, and LLVM's\n"
    "\n"
    "Examples:\n"
    "  backstair-lli program.ll input.txt\n"
    "  backstair-lli --engine mcjit --load ./libruntime.so program.bc\n"
    "\n"
    "Debuggers see the code unless BACKSTAIR_GDB=0. For perf, valgrind and other tools, set\n"
    "BACKSTAIR_BACKING=shared-object, and BACKSTAIR_KEEP_FILES=1 if they report after the exit.\n";

/* The file at fault, for LLVM's callbacks. */
static const char *input;

static void warn(void *context, const char *message) {
    (void)context;
    (void)fprintf(stderr, "backstair-lli: %s: %s\n", input, message);
}

/* It skips exit handlers, which LLVM's state after a fatal error may not survive. */
static _Noreturn void die(const char *message) {
    warn(NULL, message);
    _exit(EXIT_BAD_INPUT);
}

static _Noreturn void misused(const char *problem) {
    if (problem)
        (void)fprintf(stderr, "backstair-lli: %s\n", problem);
    (void)fputs("Try 'backstair-lli --help'.\n", stderr);
    exit(EXIT_USAGE);
}

typedef struct settings {
    engine_kind kind;
    bool add_tables;
} settings;

/* getopt_long() takes any unique prefix, which a later option could make ambiguous. */
static int next_option(int argc, char **argv, const struct option *options) {
    const char *word = argv[optind];
    int index = -1;
    int option = getopt_long(argc, argv, "+h", options, &index);
    if (index >= 0 && strcspn(word, "=") != strlen("--") + strlen(options[index].name))
        misused("options cannot be abbreviated");
    return option;
}

static settings parse_options(int argc, char **argv) {
    static const struct option options[] = {{"engine", required_argument, NULL, 'e'},
                                            {"load", required_argument, NULL, 'l'},
                                            {"no-uwtable", no_argument, NULL, 'u'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'v'},
                                            {"llvm", required_argument, NULL, 'o'},
                                            {NULL, 0, NULL, 0}};
    settings chosen = {ENGINE_ORC_JITLINK, true};
    for (int option; (option = next_option(argc, argv, options)) != -1;) {
        switch (option) {
        case 'e':
            if (!engine_kind_named(optarg, &chosen.kind))
                misused("the engines are mcjit, orc-rtdyld and orc-jitlink");
            break;
        case 'l':
            input = optarg;
            if (!dlopen(optarg, RTLD_NOW | RTLD_GLOBAL))
                die(dlerror());
            break;
        case 'o':
            LLVMParseCommandLineOptions(2, (const char *[]){"backstair-lli", optarg}, "");
            break;
        case 'u':
            chosen.add_tables = false;
            break;
        case 'h':
            exit(fputs(usage, stdout) < 0);
        case 'v':
            exit(printf("backstair-lli %s (LLVM %d)\n", BKS_VERSION, bks_llvm_version()) < 0);
        default:
            misused(NULL);
        }
    }
    if (optind == argc)
        misused("no IR file");
    return chosen;
}

static LLVMTargetRef cpu_of(const char *triple) {
    LLVMTargetRef target = NULL;
    char *why = NULL;
    (void)LLVMGetTargetFromTriple(triple, &target, &why);
    LLVMDisposeMessage(why);
    return target;
}

/* A normalized triple is CPU-vendor-system-environment. One that names no system suits any. */
static bool has_our_system(const char *triple) {
    char system[64] = "unknown";
    (void)sscanf(triple, "%*[^-]-%*[^-]-%63[^-]", system);
    if (strstr(triple, "x32") || strstr(triple, "ilp32"))
        return false;
    return !strcmp(system, "linux") || !strcmp(system, "unknown") || !strcmp(system, "none");
}

/* ORC would compile it for this machine all the same, with the other's calling convention and type
 * sizes already built into the IR. */
static void refuse_foreign(LLVMModuleRef module) {
    const char *given = LLVMGetTarget(module);
    if (!*given)
        return;
    char *host = LLVMGetDefaultTargetTriple();
    char *triple = LLVMNormalizeTargetTriple(given);
    if (cpu_of(triple) != cpu_of(host) || !has_our_system(triple)) {
        char message[256];
        (void)snprintf(message, sizeof message, "its target triple is %.80s, and this is %.80s",
                       given, host);
        die(message);
    }
    LLVMDisposeMessage(triple);
    LLVMDisposeMessage(host);
}

static void load(llvm_engine *engine, const settings *chosen) {
    LLVMModuleRef module = engine_read(engine, input);
    if (!module)
        die(engine->error.message);
    refuse_foreign(module);
    LLVMValueRef entry = LLVMGetNamedFunction(module, "main");
    if (!entry || LLVMIsDeclaration(entry))
        die("it defines no main()");
    /* A region is named after the first under ORC, and after the second under MCJIT. */
    const char *name = basename(input);
    LLVMSetModuleIdentifier(module, name, strlen(name));
    LLVMSetSourceFileName(module, name, strlen(name));
    if (!add_startup(module))
        die("out of memory");
    if (chosen->add_tables)
        bks_llvm_add_unwind_tables(module);
    if (!engine_add(engine, module))
        die(engine->error.message);
}

static uint64_t find(llvm_engine *engine, const char *name) {
    uint64_t address = engine_find(engine, name);
    if (!address)
        die(engine->error.message);
    return address;
}

int main(int argc, char **argv) {
    /* Never disposed of: the program's threads and exit handlers outlast its main(). */
    static llvm_engine engine;
    const settings chosen = parse_options(argc, argv);
    argc -= optind;
    argv += optind;
    optind = 1; /* for the program's own getopt() */
    input = argv[0];

    const bks_jit_options options = {
        .size = sizeof options, .publish = BKS_PUBLISH_GDB, .diagnostic = warn};
    bks_jit *jit;
    bks_error error;
    if (bks_jit_create(&options, &jit, &error) != BKS_OK)
        die(error.message);
    bks_crash_options crash = {.size = sizeof crash};
#ifdef HAVE_LIBDW
    crash.demangle = bks_libdw_demangle;
#endif
    if (bks_crash_install_handler(&crash, &error) != BKS_OK)
        die(error.message);
    LLVMInstallFatalErrorHandler(die);
    if (!engine_init(&engine, chosen.kind, jit))
        die(engine.error.message);
    load(&engine, &chosen);
    int (*program)(int, char **, char **) = (int (*)(int, char **, char **))find(&engine, "main");
    void (*startup)(void) = (void (*)(void))find(&engine, STARTUP_FUNCTION);
    startup();
    exit(program(argc, argv, environ));
}
