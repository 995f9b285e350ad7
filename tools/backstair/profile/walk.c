/* From a sample to a stack: the kernel's part as its chain gives it, and the rest by a walk of the
 * copied stack, or else from the chain too. */
#include <backstair/unwind.h>

#include "arch/cpu.h"
#include "profile/process.h"

enum { WORD = 8, MOST_FRAMES = 1 << 14 };

static const location *frame_in_image(process *p, const bks_module *module,
                                      const bks_mapping *mapping, uint64_t address) {
    if (!module->path || *mapping->path != '/')
        return images_name_now(p->m->t, process_symbolizer(p), address);
    image *in = bks_map_get(&p->images, mapping->start);
    if (!in) {
        in = images_find(&p->m->files, module, mapping);
        tally_put(&p->images, mapping->start, in);
    }
    return images_frame(&p->m->files, in, address - module->base);
}

BKS_NOINLINE static trust find_new_frame(process *p, uint64_t address, const location **found) {
    const bks_mapping *mapping = process_mapping_at(p, address);
    bks_module module;
    if (!mapping)
        return TRUST_NONE;
    *found = watch_recall(p, address);
    if (*found)
        return TRUST_SURE;
    bool has_module = bks_target_find_module(p->target, address, &module) == BKS_OK;
    if (!has_module && *mapping->path == '[') {
        *found = tally_note(p->m->t, FRAME_NATIVE, mapping->path);
        return TRUST_NONE;
    }
    if (!has_module || (module.flags & BKS_MODULE_JIT))
        return watch_find(p, has_module ? &module : NULL, address, found);
    *found = frame_in_image(p, &module, mapping, address);
    tally_put(&p->natives, address, bks_pointer((uint64_t)(*found)->id + 1));
    return TRUST_SURE;
}

/* It pushes nothing for an address in no code. */
static trust push_frame(process *p, uint64_t address) {
    uint64_t known = bks_address(bks_map_get(&p->natives, address));
    if (known) {
        tally_push_id(p->m->t, (uint32_t)(known - 1));
        return TRUST_SURE;
    }
    const location *f = NULL;
    trust result = find_new_frame(p, address, &f);
    if (result == TRUST_DOUBTED)
        tally_doubt(p->m->t);
    if (f)
        tally_push(p->m->t, f);
    return result;
}

/* gcc's tables still give the slot of a register that an epilogue has popped. That lies below the
 * SP and so is not in the copy, but the register holds the same. */
static void fill_red_zone(process *p, const bks_cursor *caller, const bks_registers *registers) {
    uint64_t wanted = registers->known & bks_cpu_for(p->m->arch, false)->preserved;
    for (; wanted; wanted &= wanted - 1) {
        unsigned number = bks_lowest_bit(wanted);
        uint64_t slot;
        if (bks_cursor_location(caller, (int)number, &slot) != BKS_OK)
            continue;
        uint64_t index = (p->sp - slot) / WORD - 1;
        if (index < RED_ZONE_WORDS) {
            p->red_zone[index] = registers->value[number];
            p->red_zone_known |= 1U << index;
        }
    }
}

/* From the frame that was pushed last. */
static bks_status step(process *p, bks_cursor *cursor) {
    p->has_guessed = false;
    p->kept_guess = guesses_find(p, cursor);
    bks_status status = bks_cursor_step(cursor);
    p->kept_guess = NULL;
    if (status == BKS_OK && p->has_guessed)
        guesses_keep(p, cursor);
    return status;
}

/* Returns TRUST_SURE if it has reached the outermost frame. */
static trust walk_copy(process *p, const event *e) {
    tally *t = p->m->t;
    bks_cursor cursor;
    if (bks_cursor_init(&cursor, p->target, &e->registers, BKS_WALK_GUESS) != BKS_OK)
        return TRUST_NONE;
    memory_use_copy(p, bks_cursor_sp(&cursor), e->stack);
    for (size_t count = 0; count < MOST_FRAMES; count++) {
        uint64_t address = bks_cursor_pc(&cursor) - bks_cursor_at_return_address(&cursor);
        trust found = push_frame(p, address);
        if (found == TRUST_NONE || found == TRUST_RETRY)
            return found;
        bks_status status = step(p, &cursor);
        if (status == BKS_END)
            return TRUST_SURE;
        if (status != BKS_OK) {
            p->m->copies_cut += e->stack.size == p->m->stack_size &&
                                (status == BKS_ERROR_NOT_IN_DUMP || status == BKS_ERROR_UNMAPPED);
            memory_fill_stack(p);
            return TRUST_NONE;
        }
        if (bks_cursor_guessed(&cursor))
            tally_doubt(t);
        if (!count)
            fill_red_zone(p, &cursor, &e->registers);
    }
    return TRUST_NONE;
}

/* What a frame's table says of the chain of frame pointers there. */
typedef enum chain_link { LINK_UNPROVEN = 1, LINK_HOLDS, LINK_OUTERMOST } chain_link;

/* It steps from the PC in a made-up frame, and sees whether that uses the frame record. */
static chain_link try_link(process *p, uint64_t pc, bool is_return_address) {
    enum { WORDS = 4096, RECORD = 2 * WORD };
    static uint64_t words[WORDS];
    const bks_cpu *cpu = bks_cpu_for(p->m->arch, false);
    if (!words[0])
        memset(words, 1, sizeof words);
    memory_use_copy(p, BKS_BIT(61), (bks_span){(const uint8_t *)words, sizeof words});
    bks_registers registers = {.known = BKS_BIT(cpu->pc) | BKS_BIT(cpu->sp) | BKS_BIT(cpu->fp)};
    registers.value[cpu->pc] = pc;
    registers.value[cpu->sp] = p->sp;
    registers.value[cpu->fp] = p->sp + sizeof words - RECORD;
    bks_cursor cursor;
    (void)bks_cursor_init(&cursor, p->target, &registers,
                          is_return_address ? BKS_WALK_RETURN_ADDRESS : 0);
    bks_status status = bks_cursor_step(&cursor);
    if (status == BKS_END)
        return LINK_OUTERMOST;
    uint64_t fp_slot, pc_slot;
    bool holds = status == BKS_OK &&
                 bks_cursor_location(&cursor, BKS_REGISTER_FP, &fp_slot) == BKS_OK &&
                 bks_cursor_location(&cursor, BKS_REGISTER_PC, &pc_slot) == BKS_OK &&
                 pc_slot == fp_slot + WORD &&
                 (!cpu->record_ends_frame || fp_slot == registers.value[cpu->fp]);
    return holds ? LINK_HOLDS : LINK_UNPROVEN;
}

static chain_link link_at(process *p, uint64_t pc, bool is_return_address) {
    uint64_t key = pc << 1 | is_return_address;
    chain_link found = (chain_link)bks_address(bks_map_get(&p->links, key));
    if (found)
        return found;
    found = try_link(p, pc, is_return_address);
    if (bks_map_get(&p->natives, pc - is_return_address))
        tally_put(&p->links, key, bks_pointer(found));
    return found;
}

/* The kernel has followed frame pointers, whether or not the code keeps any. */
static trust follow_chain(process *p, bks_reader chain) {
    for (bool is_return_address = false; bks_reader_left(&chain); is_return_address = true) {
        uint64_t pc = bks_read_u64(&chain);
        trust found = push_frame(p, pc - is_return_address);
        if (found == TRUST_NONE || found == TRUST_RETRY)
            return found;
        chain_link link = link_at(p, pc, is_return_address);
        if (link == LINK_OUTERMOST)
            return TRUST_SURE;
        if (link == LINK_UNPROVEN)
            tally_doubt(p->m->t);
    }
    return TRUST_NONE;
}

/* Leaves the reader at the addresses of user code, if there are any. Returns the last mark. */
static uint64_t push_kernel_frames(machine *m, const event *e, bks_reader *chain) {
    uint64_t context = 0, count = 0;
    while (context != CHAIN_USER && bks_reader_left(chain)) {
        uint64_t word = bks_read_u64(chain);
        if (word >= CHAIN_LEAST_MARK)
            context = word;
        else if (context == CHAIN_KERNEL)
            tally_push(m->t, kernel_frame(&m->kernel, m->t, word - (count++ != 0)));
    }
    if (!count && e->in_kernel)
        tally_push(m->t, kernel_frame(&m->kernel, m->t, e->pc));
    return context;
}

static trust push_user_frames(process *p, const event *e, bks_reader chain) {
    if (e->registers.known && (e->stack.size || !bks_reader_left(&chain)))
        return walk_copy(p, e);
    if (!bks_reader_left(&chain))
        return push_frame(p, e->pc) == TRUST_RETRY ? TRUST_RETRY : TRUST_NONE;
    trust result = follow_chain(p, chain);
    p->m->chains_cut += result == TRUST_NONE;
    return result;
}

stack *walk_sample(process *p, const event *e, const location *thread_label) {
    tally *t = p->m->t;
    bks_reader chain = bks_reader_over(e->chain);
    uint64_t context = push_kernel_frames(p->m, e, &chain);
    /* It is a kernel's own thread, or one that has given up its memory. */
    if (e->in_kernel && !e->has_user_mode && !bks_reader_left(&chain))
        return tally_close(t, thread_label, context != CHAIN_KERNEL);
    process_prepare(p, e->time);
    size_t kept = t->open.size;
    trust result;
    do {
        t->open.size = kept;
        t->sure = UINT32_MAX;
        result = push_user_frames(p, e, chain);
    } while (result == TRUST_RETRY);
    p->sp = 0;
    p->stack = (bks_span){NULL, 0};
    return tally_close(t, thread_label, result != TRUST_SURE);
}
