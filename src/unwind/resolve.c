#include "unwind/resolve.h"

#include "unwind/rows/known_code.h"
#include "unwind/rows/tables.h"
#include "unwind/shortcut.h"

typedef enum certainty {
    LASTING, /* right, and true of the PC for as long as its code is there: it may be cached */
    CERTAIN, /* right for this frame */
    GUESS    /* tried only on request */
} certainty;

enum {
    NEEDS_FRAME = 1,        /* it reads the walker's registers */
    NEEDS_OTHER_TARGET = 2, /* no module of this process has such tables */
    NEEDS_MISSING_FILE = 4  /* it is the guess for a module whose file is missing */
};

/* In place of a method: the shape of the row tells it. */
#define BY_SHAPE BKS_METHOD_CONTEXT

typedef struct row_source {
    bks_row_finder *find;
    bks_method method;
    certainty certainty;
    unsigned needs;
} row_source;

/* A JIT may name its code in one place and register its table in another, or write it into an
 * image's data. The module that has the table takes the place of the query's, which is the first
 * member of a bks_code. */
static bks_status row_from_foreign_table(const bks_query *query, bks_row *row) {
    bks_code *code = (bks_code *)query->module;
    if (!code || code->module.file_status != BKS_OK)
        return BKS_ERROR_NOT_FOUND;
    bks_code other = {.origin.source = code->origin.source};
    bks_query moved = *query;
    moved.module = &other.module;
    bks_status status;
    while ((status = bks_space_find_foreign(query->target, bks_query_address(query), false,
                                            &other.module, &other.origin)) == BKS_OK) {
        status = bks_row_from_dwarf(&moved, row);
        if (status != BKS_ERROR_NOT_FOUND) {
            bks_registry_unpin(code->origin.pin);
            *code = other;
            return status;
        }
    }
    return bks_fault_set(query->fault, status, "the list of modules cannot be read", query->pc);
}

/* In the order of asking. A stub is not LASTING, since code without a table may gain one. */
/* clang-format off */
static const row_source sources[] = {
    {bks_row_from_orc, BKS_METHOD_ORC, LASTING, NEEDS_OTHER_TARGET},
    {bks_row_from_win64, BKS_METHOD_WIN64, LASTING, 0},
    {bks_row_from_go, BKS_METHOD_GO, CERTAIN, NEEDS_OTHER_TARGET},
    {bks_row_from_dwarf, BKS_METHOD_DWARF, LASTING, 0},
    BKS_WITH_IA64({bks_row_from_ia64, BKS_METHOD_IA64, CERTAIN, NEEDS_FRAME})
    {bks_described_row, BY_SHAPE, CERTAIN, NEEDS_FRAME},
    {bks_promised_chain_row, BKS_METHOD_FRAME_POINTER, LASTING, NEEDS_FRAME},
    {bks_stub_row, BKS_METHOD_STUB, CERTAIN, NEEDS_FRAME},
    {row_from_foreign_table, BKS_METHOD_DWARF, LASTING, NEEDS_FRAME},
    {bks_guessed_stub_row, BKS_METHOD_STUB, GUESS, NEEDS_FRAME},
    {bks_process_start_row, BKS_METHOD_STUB, GUESS, NEEDS_FRAME},
    {bks_guessed_row, BY_SHAPE, GUESS, NEEDS_FRAME},
    {bks_crossing_row, BKS_METHOD_SCAN, GUESS, NEEDS_FRAME | NEEDS_OTHER_TARGET | NEEDS_MISSING_FILE},
};
/* clang-format on */

static bks_method method_by_shape(const bks_cpu *cpu, const bks_resolved *resolved) {
    const bks_row *row = &resolved->row;
    bool is_from_sp = bks_row_counts_from(row, cpu->sp);
    if (row->flags & BKS_ROW_SCANNED)
        return BKS_METHOD_SCAN;
    if (row->cfa.source == cpu->fp || (row->flags & BKS_ROW_SIGNAL) ||
        (!is_from_sp && !resolved->is_guess))
        return BKS_METHOD_FRAME_POINTER;
    /* Only a look at the code can tell that a frame without a frame pointer has a size. */
    if (is_from_sp && (!resolved->is_guess || row->cfa.offset == cpu->call_push))
        return BKS_METHOD_LEAF;
    return row->flags & BKS_ROW_FROM_ENTRY ? BKS_METHOD_DERIVED : BKS_METHOD_EPILOGUE;
}

/* They would have led to its tables, and the target can say why they are missing. */
static bool lacks_headers(const bks_query *query) {
    uint8_t first;
    return bks_target_explainer(query->target) &&
           bks_target_read(query->target, query->module->start, &first, 1) == BKS_ERROR_NOT_IN_DUMP;
}

/* Sets *taken to the source that gave the row. */
static bks_status ask_sources(const bks_query *query, bks_row *row, const row_source **taken) {
    bks_status file_status = query->module ? query->module->file_status : BKS_OK;
    for (const row_source *source = sources; source < sources + BKS_COUNT(sources); source++) {
        if ((source->needs & NEEDS_OTHER_TARGET) && query->target->is_self)
            continue;
        if ((source->needs & NEEDS_FRAME) && !query->walker)
            break;
        if (source->certainty == GUESS &&
            (!query->walker || !(query->walker->flags & BKS_WALK_GUESS)))
            break;
        /* A module whose file is missing has tables, and probably no frame pointers. The usual
         * guesses need its code, and without that would skip the frames of other modules. */
        if (source->certainty == GUESS &&
            (file_status != BKS_OK) != ((source->needs & NEEDS_MISSING_FILE) != 0))
            continue;
        bks_status status = source->find(query, row);
        /* The want of the file is the better reason, unless the target has one of its own. */
        bool is_unreadable = status == BKS_ERROR_UNMAPPED || (status == BKS_ERROR_NOT_IN_DUMP &&
                                                              !bks_target_explainer(query->target));
        *taken = source;
        if (status != BKS_ERROR_NOT_FOUND && !(is_unreadable && file_status != BKS_OK))
            return status;
    }
    if (file_status == BKS_ERROR_MISSING_FILE && lacks_headers(query))
        file_status = BKS_ERROR_NOT_IN_DUMP;
    if (file_status != BKS_OK)
        return bks_fault_set(query->fault, file_status, "the module's own file is needed",
                             query->pc);
    return bks_fault_set(query->fault, BKS_ERROR_NOT_FOUND,
                         query->module ? "no unwind table covers the PC"
                                       : "the PC lies in no module or registered JIT region",
                         query->pc);
}

static bool find_stamp(const bks_query *query, bks_stamps *stamps, bks_code *code) {
    if (!query->module)
        return false;
    switch (code->origin.source->calls->lifetime) {
    case BKS_UNTIL_RETIRED:
        code->stamp = stamps->of[BKS_OWNER_JIT];
        code->has_stamp = true;
        break;
    case BKS_UNTIL_UNLOADED:
        code->has_stamp = bks_stamp_of_image(stamps, bks_query_address(query), &code->stamp);
        break;
    case BKS_WHILE_WITNESSED:
        code->has_stamp =
            bks_stamp_of_witness(stamps, bks_detail_of(&code->module)->witness, &code->stamp);
        break;
    case BKS_LIFETIME_UNKNOWN:
        break;
    }
    return code->has_stamp;
}

static void remember(const bks_query *query, bool is_sigreturn, bks_stamps *stamps, bks_code *code,
                     bks_resolved *resolved) {
    resolved->rule = is_sigreturn ? BKS_CACHED_SIGRETURN | BKS_CACHED_SPECIAL
                                  : bks_compress_row(&resolved->row, resolved->method);
    if (!resolved->rule || (query->pc & BKS_BIT(63)) || !find_stamp(query, stamps, code))
        return;
    (void)bks_cache_store(stamps, bks_cache_key(query->pc, query->is_return_address),
                          (bks_cache_entry){code->stamp, resolved->rule});
    if (resolved->method != BKS_METHOD_DWARF)
        return;
    bks_lifetime lifetime = code->origin.source->calls->lifetime;
    if (lifetime == BKS_UNTIL_UNLOADED)
        bks_shortcut_note(&code->module, code->stamp);
    /* A commit sees to it that a region's functions lie within it, and apart. */
    resolved->spans_row = lifetime == BKS_UNTIL_RETIRED && !is_sigreturn &&
                          !bks_may_land(BKS_HOST_CPU.landing, &resolved->row);
}

static bks_status find_code(bks_query *query, bks_code *code) {
    bks_status status =
        bks_space_find(query->target, bks_query_address(query), &code->module, &code->origin);
    query->module = status == BKS_OK ? &code->module : NULL;
    if (status == BKS_OK || status == BKS_ERROR_NOT_FOUND)
        return BKS_OK;
    return bks_fault_set(query->fault, status, "the list of modules cannot be read", query->pc);
}

/* Every walk of a ucontext_t fiber ends at this stub of libc's. */
static bool ends_fiber(const bks_query *query, const row_source *source, const bks_row *row) {
    return source->find == bks_stub_row && (row->flags & BKS_ROW_OUTERMOST) && query->module &&
           !(query->module->flags & BKS_MODULE_JIT) && bks_at_fiber_start(query);
}

static bks_status resolve(bks_query *query, bks_stamps *stamps, bks_code *code,
                          bks_resolved *resolved) {
    const bks_cpu *cpu = query->target->cpu;
    bks_row *row = &resolved->row;
    const row_source *source = NULL;
    BKS_TRY(find_code(query, code));
    BKS_TRY(ask_sources(query, row, &source));
    resolved->is_guess = source->certainty == GUESS || (row->flags & BKS_ROW_DOUBTED);
    resolved->method = source->method == BY_SHAPE ? method_by_shape(cpu, resolved) : source->method;
    resolved->rule = 0;
    resolved->spans_row = false;

    /* Older AArch64 vDSOs describe only the signal's frame record, which lacks the PC. */
    bool lacks_pc = source->certainty == LASTING && row->return_slot != cpu->pc;
    bool is_sigreturn =
        (row->flags & BKS_ROW_SIGNAL) && (stamps || lacks_pc) && bks_at_sigreturn(query);
    if (is_sigreturn && lacks_pc) {
        bks_sigreturn_row(query, row);
        resolved->method = BKS_METHOD_STUB;
    }
    if (stamps && (source->certainty == LASTING || is_sigreturn || ends_fiber(query, source, row)))
        remember(query, is_sigreturn, stamps, code, resolved);
    return BKS_OK;
}

/* Out of line, so that the module is off the stack while the row is evaluated. */
BKS_NOINLINE bks_status bks_resolve_frame(bks_walker *walker, bks_resolved *resolved,
                                          bool *in_module, bks_pin *pin) {
    bks_query query = {walker->target, walker->frame.pc, walker->at_return_address,
                       NULL,           walker,           &walker->fault};
    bks_code code;
    bks_code_init(&code);
    bks_status status =
        resolve(&query, walker->target->is_self ? &walker->stamps : NULL, &code, resolved);
    *in_module = query.module != NULL;
    if (query.module)
        walker->left_jit = query.module->flags & BKS_MODULE_JIT;
    else if (walker->target->is_self && (walker->flags & BKS_WALK_GUESS))
        walker->left_jit = !bks_at_wild_call(&query);
    *pin = code.origin.pin;
    return status;
}

bks_status bks_resolve_pc(bks_target *target, uint64_t pc, bool is_return_address,
                          bks_stamps *stamps, bks_code *code, bks_resolved *resolved) {
    bks_fault ignored;
    bks_query query = {target, pc, is_return_address, NULL, NULL, &ignored};
    return resolve(&query, stamps, code, resolved);
}

bool bks_peek_row(bks_target *target, uint64_t pc, bks_row *row) {
    bks_code code;
    bks_resolved resolved;
    bks_code_init(&code);
    bool is_found = bks_resolve_pc(target, pc, false, NULL, &code, &resolved) == BKS_OK;
    bks_registry_unpin(code.origin.pin);
    if (is_found)
        *row = resolved.row;
    return is_found;
}
