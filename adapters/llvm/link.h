/* The line between the adapter's two halves. engine/ is C++ that talks to LLVM. link/ is C that
 * puts an object in the arena, and needs no LLVM. */
#ifndef BKS_LLVM_LINK_H
#define BKS_LLVM_LINK_H

#include <backstair/object.h>

BKS_BEGIN_DECLS

/* In the order of the layout, so that each role's pieces lie together. */
typedef enum bks_llvm_role {
    BKS_ROLE_CODE,
    BKS_ROLE_XDATA, /* in the code block: RuntimeDyld appends jumps to exception handlers to it */
    BKS_ROLE_RODATA,
    BKS_ROLE_EH_FRAME,
    BKS_ROLE_STACK_MAP,
    BKS_ROLE_DATA,
    BKS_ROLE_COUNT
} bks_llvm_role;

#define BKS_NO_SECTION UINT64_MAX

/* A section of the object, a part of one, or something that the linker made. */
typedef struct bks_llvm_piece {
    bks_llvm_role role;
    size_t size, alignment;
    size_t used;      /* bytes before the linker's padding, or in code its jump stubs */
    uint64_t section; /* the position in the section table of one that starts here */
    uint64_t address; /* these two are set by bks_llvm_place() */
    uint8_t *write;
} bks_llvm_piece;

/* One object, relocated and written to its region. */
typedef struct bks_llvm_link {
    bks_region region;
    const bks_llvm_piece *pieces;
    size_t piece_count;
    bks_bytes object; /* as the linker read it; empty if it linked a graph without one */
    bks_bytes name;   /* without a terminator; empty for that of the object's source file */
} bks_llvm_link;

/* Changes an object, before RuntimeDyld reads it, so that it can be linked at any address. */
void bks_llvm_prepare(void *object, size_t size);

/* Reserves a region that holds all the pieces, and gives each its place. */
bks_status bks_llvm_place(bks_jit *jit, bks_llvm_piece *pieces, size_t count, bks_region *region,
                          bks_error *error);

/* Describes the region and commits it. On failure it stays reserved. */
bks_status bks_llvm_commit(bks_jit *jit, const bks_llvm_link *link, bks_error *error);

#define BKS_LLVM_STUBS "llvm.stubs"

/* Commit code that only jumps or calls on: a region that has been written, or LLVM's own memory. */
bks_status bks_llvm_commit_stubs(bks_jit *jit, const bks_region *region, bks_error *error);
bks_status bks_llvm_adopt_stubs(bks_jit *jit, void *code, size_t size, bks_region *region,
                                bks_error *error);

/* Whether any JIT's region holds `address`. */
bool bks_llvm_is_described(uint64_t address);

/* RuntimeDyld appends a section's jump stubs to it, and does not say how many. */
typedef struct bks_llvm_stub_room {
    uint64_t address;
    size_t most;
} bks_llvm_stub_room;

/* Commits the ELF stubs that these places hold. It leaves *object alone if there are none. */
bks_status bks_llvm_commit_found_stubs(bks_jit *jit, const bks_llvm_stub_room *rooms, size_t count,
                                       bks_object **object, bks_error *error);

/* Commits a region that holds the lazy resolver for Linux on this CPU. */
bks_status bks_llvm_commit_resolver(bks_jit *jit, const bks_region *region, bks_error *error);

#define BKS_LLVM_MARKER "LLVMLinkInMCJIT"

/* Who uses which LLVM. */
typedef struct bks_llvm_users {
    int release;        /* the adapter's */
    const void *marker; /* that function, in the adapter's LLVM */
    const void *caller; /* code that has called the adapter */
    const void *object; /* if not NULL, an address in the library that holds the caller's MCJIT */
} bks_llvm_users;

/* Gives BKS_ERROR_MISMATCH if the caller is seen to have another LLVM than the adapter. */
bks_status bks_llvm_check_release(const bks_llvm_users *users, bks_error *error);

BKS_END_DECLS
#endif
