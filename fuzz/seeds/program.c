/* What the seeds of containers are linked from. It never runs: its data already is that of a
 * process which has crashed, with a stack, a JIT region and the loader's and gdb's lists. */
#include <backstair/registry_format.h>

enum { JIT_CODE = 0x70001000, GDB_CODE = 0x1000, INTO_BODY = 24 };

#define WITHIN(function) ((uint64_t)(function) + INTO_BODY)

#ifdef _WIN32
#define ANCHOR __attribute__((section(BKS_REGISTRY_PE_SECTION)))
#define CPP_NAME __asm__("??1Task@app@@QEAA@XZ")
#else
#define ANCHOR __attribute__((visibility("hidden")))
#define CPP_NAME __asm__("_ZN3app4TaskD1Ev")
#endif

volatile int sink;

static inline __attribute__((always_inline)) void repeat(void (*next)(void)) {
    for (int i = 0; i < sink; i++)
        next();
    sink++;
}

void inner(void (*next)(void)) { repeat(next); }

void outer(void (*next)(void)) CPP_NAME;
void outer(void (*next)(void)) {
    repeat(next);
    repeat(next);
}

#ifdef WITH_STATE
static struct {
    bks_registry_region region;
    bks_registry_item name_item;
    char name[8];
    bks_registry_item object_item;
    char object[OBJECT_SIZE];
} record = {{JIT_CODE, 0x100, sizeof record, 1, BKS_REGISTRY_FRAME_POINTERS},
            {BKS_ITEM_NAME, sizeof record.name},
            "jitted",
            {BKS_ITEM_OBJECT, OBJECT_SIZE},
            "the object goes here"};

static bks_registry_node node = {JIT_CODE, 0, {(uint64_t)&record + BKS_REGISTRY_LEAF}};
static bks_registry_header registry = {BKS_REGISTRY_MAGIC, BKS_REGISTRY_MAJOR,
                                       .root = (uint64_t)&node};
ANCHOR bks_registry_anchor anchor = {BKS_REGISTRY_ANCHOR_MAGIC, BKS_REGISTRY_MAJOR,
                                     .first = (uint64_t)&registry};

#ifndef _WIN32
__asm__(".pushsection .note.backstair, \"a\", %note\n.balign 4\n.long 10, 8, 1\n"
        ".asciz \"backstair\"\n.balign 4\n.quad anchor - .\n.popsection");

/* Frame records. */
uint64_t stack[] = {0,
                    0,
                    0,
                    0,
                    (uint64_t)&stack[6],
                    WITHIN(outer),
                    (uint64_t)&stack[8],
                    WITHIN(JIT_CODE),
                    (uint64_t)&stack[10],
                    WITHIN(GDB_CODE),
                    (uint64_t)&stack[12],
                    WITHIN(LIBRARY + 0x1000),
                    0,
                    0};

static uint64_t gdb_entry[] = {0, 0, (uint64_t)record.object, OBJECT_SIZE};
uint64_t __jit_debug_descriptor[] = {1, 0, (uint64_t)gdb_entry};

char program_name[] = "/bin/program";
static uint64_t link_map[] = {LIBRARY, (uint64_t)"/lib/library.so", LIBRARY_DYNAMIC, 0};
uint64_t loader_list[] = {1, (uint64_t)link_map};
#endif
#endif
