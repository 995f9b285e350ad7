#include "unwind/rows/crossing/calls.h"

#include "format/win64/info.h"
#include "unwind/resolve.h"
#include "unwind/rows/evidence.h"
#include "unwind/rows/known_code.h"
#include "unwind/rows/tables.h"

enum { MAX_PLACES = 64, MAX_INSTRUCTIONS = 1 << 15, WINDOW = 256 };

static bks_status find_win64_piece(bks_target *target, const bks_module *module, uint64_t address,
                                   bks_piece *piece) {
    const bks_win64_tables tables = bks_win64_tables_of(module, &target->memory);
    bks_win64_entry entry;
    bks_win64_info info;
    bks_fault ignored;
    BKS_TRY(bks_win64_find_entry(&tables, address, &entry, &ignored));
    piece->start = piece->function = tables.base + entry.begin;
    piece->end = tables.base + entry.end;
    bks_status status = bks_win64_read_info(&tables, entry, &info, &ignored);
    for (unsigned depth = 0; status == BKS_OK && (info.flags & BKS_WIN64_CHAINED);) {
        piece->function = tables.base + info.chained.begin;
        status = bks_win64_follow_chain(&tables, &info, &depth, &ignored);
    }
    return status;
}

static bks_status find_dwarf_piece(bks_target *target, const bks_module *module, uint64_t address,
                                   bks_piece *piece) {
    bks_cfi cfi;
    bks_fde fde;
    bks_fault ignored;
    BKS_TRY(bks_module_find_fde(target, module, address, &cfi, &fde, &ignored));
    piece->start = piece->function = fde.start;
    piece->end = fde.end;
    return BKS_OK;
}

bks_piece bks_piece_at(bks_target *target, uint64_t address) {
    bks_module module;
    bks_origin origin = {0};
    if (bks_space_find(target, address, &module, &origin) != BKS_OK)
        return (bks_piece){.kind = BKS_IN_NO_MODULE};
    bks_piece piece = {.kind = BKS_IN_FUNCTION, .module = module.start};
    bool is_win64 = module.sections[BKS_SECTION_PDATA].size;
    bks_status status = is_win64 ? find_win64_piece(target, &module, address, &piece)
                                 : find_dwarf_piece(target, &module, address, &piece);
    bks_registry_unpin(origin.pin);
    /* A full dump has the tables of an image whose file is missing. */
    bool has_tables = status == BKS_ERROR_NOT_FOUND &&
                      (is_win64 || module.sections[BKS_SECTION_EH_FRAME_HDR].size);
    if (status != BKS_OK)
        piece.kind =
            module.file_status == BKS_OK || has_tables ? BKS_IN_NO_FUNCTION : BKS_IN_MISSING_IMAGE;
    return piece;
}

/* A search for the callee among all that a call leads to without another call. */
typedef struct search {
    bks_target *target;
    bks_piece goal;
    bks_reach reach;
    uint64_t places[MAX_PLACES];
    size_t count;
    uint32_t instructions;
    unsigned sum; /* the slot that the last instruction added to */
    uint64_t window_start;
    size_t window_size;
    uint8_t window[WINDOW];
} search;

static void conclude(search *s, bks_reach reach) {
    if (s->reach < reach)
        s->reach = reach;
}

static void add_place(search *s, uint64_t address) {
    for (size_t i = 0; i < s->count; i++)
        if (s->places[i] == address)
            return;
    if (s->count < MAX_PLACES)
        s->places[s->count++] = address;
    else
        conclude(s, BKS_MAY_REACH);
}

/* A missing image is taken to call back, and never to jump back. */
static void go_through_word(search *s, uint64_t word) {
    const bks_import import = bks_target_find_import(s->target, word);
    bool seeks_missing = s->goal.kind == BKS_IN_MISSING_IMAGE;
    switch (import.kind) {
    case BKS_IMPORT_FOUND:
        add_place(s, import.address);
        break;
    case BKS_IMPORT_MISSING:
        conclude(s, seeks_missing ? BKS_DOES_REACH : BKS_CANNOT_REACH);
        break;
    case BKS_IMPORT_ELSEWHERE:
        if (bks_piece_at(s->target, word).module != s->goal.module)
            conclude(s, BKS_MAY_REACH);
        break;
    case BKS_IMPORT_UNKNOWN:
        conclude(s, BKS_MAY_REACH);
        break;
    }
}

/* It is entered by a jump from the rest of its function, or through a switch's table. */
static bool is_cold_part(bks_target *target, const bks_piece *piece) {
    bks_row row;
    return piece->kind == BKS_IN_FUNCTION && bks_peek_row(target, piece->function, &row) &&
           bks_row_has_frame(&row, target->cpu);
}

/* An indirect jump that keeps its frame stays in its function. But a table that counts from the
 * frame pointer may be one for all of a runtime's stubs, as V8's is. */
static bool is_switch(bks_target *target, uint64_t jump) {
    bks_row row;
    return bks_peek_row(target, jump, &row) && row.cfa.source == target->cpu->sp &&
           bks_row_has_frame(&row, target->cpu);
}

static bool decode(search *s, uint64_t address, bks_effect *effect) {
    if (!bks_fits(address - s->window_start, BKS_LONGEST_INSTRUCTION, s->window_size)) {
        s->window_start = address;
        s->window_size = WINDOW;
        while (s->window_size &&
               bks_target_read(s->target, address, s->window, s->window_size) != BKS_OK)
            s->window_size /= 2;
    }
    size_t into = address - s->window_start;
    s->instructions++;
    s->target->debt += BKS_EFFORT_OF_INSTRUCTION;
    return s->target->cpu->classify((bks_span){s->window + into, s->window_size - into}, effect);
}

/* A switch's table holds distances, so it jumps to a sum. Only a sweep finds its cases. */
static bool jumps_to_case(const search *s, const bks_effect *jump, const bks_piece *known) {
    return known->start && jump->reg != BKS_NO_SLOT && jump->reg == s->sum;
}

/* Notes where an instruction leads, unless that is within `known`. */
static void follow(search *s, uint64_t address, const bks_effect *effect, const bks_piece *known) {
    uint64_t target = bks_effect_target(effect, address);
    if (effect->kind == BKS_EFFECT_JUMP || effect->kind == BKS_EFFECT_BRANCH) {
        if (target < known->start || target >= known->end)
            add_place(s, target);
    } else if (effect->kind == BKS_EFFECT_INDIRECT_JUMP) {
        if (effect->base == s->target->cpu->pc)
            go_through_word(s, target);
        else if (!jumps_to_case(s, effect, known) && !is_switch(s->target, address))
            conclude(s, BKS_MAY_REACH);
    }
    s->sum = effect->kind == BKS_EFFECT_ADD ? effect->reg : BKS_NO_SLOT;
}

/* Reads a whole function in order, which also finds the cases of its switches. */
static void sweep(search *s, const bks_piece *piece) {
    for (uint64_t at = piece->start; at < piece->end && s->instructions < MAX_INSTRUCTIONS;) {
        bks_effect effect;
        bool is_instruction = decode(s, at, &effect);
        if (!s->window_size) { /* the code cannot be read */
            conclude(s, BKS_MAY_REACH);
            return;
        }
        if (is_instruction)
            follow(s, at, &effect, piece);
        at += is_instruction ? effect.length : s->target->cpu->code_unit;
    }
    const bks_piece next = bks_piece_at(s->target, piece->end);
    if (next.kind == BKS_IN_FUNCTION && next.function == piece->function)
        add_place(s, piece->end);
}

/* For stubs, leaves, and the middle of a function. */
static void run_straight(search *s, uint64_t at) {
    for (bks_effect effect; s->instructions < MAX_INSTRUCTIONS; at += effect.length) {
        if (!decode(s, at, &effect)) {
            conclude(s, BKS_MAY_REACH);
            return;
        }
        follow(s, at, &effect, &(bks_piece){.start = 0});
        if (effect.kind == BKS_EFFECT_JUMP || effect.kind >= BKS_EFFECT_INDIRECT_JUMP)
            return;
    }
}

static bool was_swept(const search *s, size_t index, const bks_piece *piece) {
    for (size_t i = 0; i < index; i++)
        if (s->places[i] == piece->start)
            return true;
    return false;
}

/* One table entry covers all of a PLT, so its stubs must not be swept together. */
static void visit(search *s, size_t index) {
    uint64_t address = s->places[index];
    const bks_piece piece = bks_piece_at(s->target, address);
    bool is_function = piece.kind == BKS_IN_FUNCTION;
    bool is_stub = bks_stub_at(s->target, address, false, NULL) != NULL;
    if (piece.kind == BKS_IN_MISSING_IMAGE)
        conclude(s, piece.kind == s->goal.kind ? BKS_DOES_REACH : BKS_CANNOT_REACH);
    else if (is_function && piece.kind == s->goal.kind && piece.function == s->goal.function)
        conclude(s, BKS_DOES_REACH);
    else if (!is_function && !is_stub && s->goal.kind == BKS_IN_NO_FUNCTION)
        conclude(s, BKS_MAY_REACH);
    else if (!is_function || is_stub)
        run_straight(s, address);
    else if (address == piece.start)
        sweep(s, &piece);
    else if (!was_swept(s, index, &piece))
        add_place(s, piece.start);
}

/* The word that the call before `return_address` goes through, if it names one; or 0. */
static uint64_t word_of_call(search *s, uint64_t return_address) {
    enum { LENGTH = 6 }; /* of the one form that does, without its prefixes */
    bks_effect call;
    bool names_word = decode(s, return_address - LENGTH, &call) && call.length == LENGTH &&
                      call.kind == BKS_EFFECT_INDIRECT_CALL && call.base == s->target->cpu->pc;
    return names_word ? bks_effect_target(&call, return_address - LENGTH) : 0;
}

static void begin(search *s, uint64_t return_address) {
    uint64_t entry = bks_direct_callee(s->target, return_address);
    uint64_t word = word_of_call(s, return_address);
    /* The bytes before an indirect call can look like a direct one, which then leads nowhere. */
    if (word)
        go_through_word(s, word);
    else if (entry && bks_piece_at(s->target, entry).kind != BKS_IN_NO_MODULE)
        add_place(s, entry);
    else
        conclude(s, BKS_MAY_REACH);
}

/* What an image's file does not give is its writable data. */
static bool is_data(bks_target *target, uint64_t address) {
    const bks_mapping *mapping = bks_space_mapping_at(target, address);
    uint8_t byte;
    return mapping && ((mapping->flags & BKS_MAPPING_NOT_CODE) ||
                       (bks_target_read(target, address, &byte, 1) != BKS_OK &&
                        bks_piece_at(target, address).kind == BKS_IN_NO_FUNCTION));
}

bks_reach bks_call_reaches(bks_target *target, uint64_t return_address, uint64_t callee) {
    if (!bks_follows_call(target, return_address) || is_data(target, return_address - 1))
        return BKS_CANNOT_REACH;
    search s = {.target = target, .goal = bks_piece_at(target, callee), .sum = BKS_NO_SLOT};
    if (s.goal.kind == BKS_IN_NO_MODULE)
        return BKS_MAY_REACH;
    begin(&s, return_address);
    for (size_t i = 0; i < s.count && s.reach != BKS_DOES_REACH; i++)
        visit(&s, i);
    if (s.instructions >= MAX_INSTRUCTIONS || is_cold_part(target, &s.goal))
        conclude(&s, BKS_MAY_REACH);
    return s.reach;
}

static void clear_if_equal(void *wanted, uint64_t address) {
    if (*(uint64_t *)wanted == address)
        *(uint64_t *)wanted = 0;
}

bool bks_call_is_given(bks_target *target, uint64_t return_address, uint64_t function) {
    enum { SIZE = 64, CALL = 8, SHORTEST_CALL = 2 };
    const bks_known_code *known = target->cpu->known_code;
    uint8_t code[SIZE];
    uint64_t entry = bks_direct_callee(target, return_address);
    if (!known->each_reference || (entry && !bks_stub_at(target, entry, false, NULL)) ||
        bks_target_read(target, return_address - SIZE, code, SIZE) != BKS_OK)
        return false;
    size_t start = SIZE - SHORTEST_CALL;
    while (start > CALL && !known->ends_in_call(code + start - CALL))
        start--;
    known->each_reference((bks_span){code + start, SIZE - start}, return_address - SIZE + start,
                          clear_if_equal, &function);
    return !function;
}

bool bks_may_lower_sp(bks_target *target, uint64_t start, uint64_t end) {
    search s = {.target = target};
    unsigned sp = target->cpu->sp;
    bks_effect e;
    for (uint64_t at = start; at != end; at += e.length) {
        if (at > end || s.instructions == MAX_INSTRUCTIONS || !decode(&s, at, &e))
            return true;
        bool is_move = e.kind == BKS_EFFECT_SET && (e.base != sp || e.offset < 0);
        if ((e.written & BKS_BIT(sp)) ||
            (e.reg == sp && (is_move || e.kind == BKS_EFFECT_SUBTRACT)))
            return true;
    }
    return false;
}

bool bks_may_be_called_back(bks_target *target, uint64_t callee) {
    const bks_piece piece = bks_piece_at(target, callee);
    return piece.kind != BKS_IN_FUNCTION || is_cold_part(target, &piece) ||
           !bks_target_is_only_called(target, piece.function);
}
