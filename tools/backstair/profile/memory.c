/* A sample as a target. Its stack is the sample's copy and never the process's own, which has moved
 * on. Code and tables come from files, and all else from the process if that still runs. */
#include "profile/process.h"
#include "profile/system.h"

#include "arch/cpu.h"

enum { PAGE = 4096, WORD = 8, MOST_PAGES = 1 << 12 };

bool memory_read_now(const process *p, uint64_t address, void *buffer, size_t size) {
    return p->memory >= 0 && p->m->live->read(p->memory, address, buffer, size);
}

static const uint8_t *page_at(process *p, uint64_t address) {
    uint8_t *page = bks_map_get(&p->pages, address / PAGE);
    if (page)
        return page;
    if (p->pages.count == MOST_PAGES)
        bks_map_deinit(&p->pages, free);
    page = cli_allocated(malloc(PAGE));
    if (memory_read_now(p, bks_align_down(address, PAGE), page, PAGE)) {
        tally_put(&p->pages, address / PAGE, page);
        return page;
    }
    free(page);
    return NULL;
}

bool memory_read_recent(process *p, uint64_t address, void *buffer, size_t size) {
    if (size > PAGE || p->memory < 0)
        return memory_read_now(p, address, buffer, size);
    for (size_t done = 0, part; done < size; done += part) {
        const uint8_t *page = page_at(p, address + done);
        if (!page)
            return false;
        part = bks_min(size - done, PAGE - (address + done) % PAGE);
        memcpy((uint8_t *)buffer + done, page + (address + done) % PAGE, part);
    }
    return true;
}

/* The copy is far from the CPU, and each step would wait for its own line of it. The outer frames
 * mostly lie where the last sample had them. */
void memory_use_copy(process *p, uint64_t sp, bks_span copy) {
    enum { LINE = 64, INNER_FRAMES = 1024 };
    for (size_t at = 0; at < bks_min(copy.size, INNER_FRAMES); at += LINE)
        BKS_PREFETCH(copy.data + at);
    for (size_t i = 0; i < p->slot_count; i++)
        if (p->slots[i] - sp < copy.size)
            BKS_PREFETCH(copy.data + (p->slots[i] - sp));
    p->sp = sp;
    p->stack = copy;
    p->red_zone_known = p->slot_count = 0;
}

void memory_fill_stack(process *p) {
    enum { LARGEST_COPY = 64 << 10 };
    uint64_t end = p->sp + p->stack.size;
    while (p->memory >= 0 && end % PAGE == 0 && end - p->sp < LARGEST_COPY && page_at(p, end))
        end += PAGE;
}

static const jit_entry *entry_at(const process *p, uint64_t address) {
    const bks_mapping *mapping = p->files ? process_mapping_at(p, address) : NULL;
    bool is_ambiguous;
    return mapping && !*mapping->path ? jit_files_find(p->files, address, p->time, &is_ambiguous)
                                      : NULL;
}

static bool read_code(process *p, const bks_mapping *mapping, uint64_t address, void *buffer,
                      size_t size) {
    if (*mapping->path == '[')
        return p->m->has_our_vdso &&
               bks_span_copy(host_vdso(), address - mapping->start, buffer, size);
    if (*mapping->path)
        return bks_target_read_file(p->target, address, buffer, size) == BKS_OK;
    const jit_entry *entry = entry_at(p, address);
    return entry && bks_span_copy(entry->code.bytes, address - entry->code.start, buffer, size);
}

static bks_status read_below_sp(const process *p, uint64_t depth, void *buffer, size_t size) {
    size_t index = depth / WORD - 1;
    if (size != WORD || depth % WORD || !(p->red_zone_known & BKS_BIT(index)))
        return BKS_ERROR_NOT_IN_DUMP;
    memcpy(buffer, &p->red_zone[index], WORD);
    return BKS_OK;
}

BKS_NOINLINE static bks_status read_elsewhere(process *p, uint64_t address, void *buffer,
                                              size_t size) {
    if (p->sp - address - 1 < sizeof p->red_zone)
        return read_below_sp(p, p->sp - address, buffer, size);
    const bks_mapping *mapping = process_mapping_at(p, address);
    if ((mapping && read_code(p, mapping, address, buffer, size)) ||
        memory_read_recent(p, address, buffer, size))
        return BKS_OK;
    if (mapping)
        return BKS_ERROR_NOT_IN_DUMP;
    return bks_target_read_file(p->target, address, buffer, size) == BKS_OK ? BKS_OK
                                                                            : BKS_ERROR_UNMAPPED;
}

static bks_status read_sample(void *context, uint64_t address, void *buffer, size_t size) {
    process *p = context;
    uint64_t offset = address - p->sp;
    if (size == WORD && bks_span_copy(p->stack, offset, buffer, WORD))
        return BKS_OK;
    if (offset < p->stack.size)
        return bks_span_copy(p->stack, offset, buffer, size) ? BKS_OK : BKS_ERROR_NOT_IN_DUMP;
    return read_elsewhere(p, address, buffer, size);
}

/* Nothing tells a stack from the heap but its use. So a read beyond the copy may succeed, and no
 * frame may come of it. */
static bks_status keep_to_copy(void *context, bks_return *caller) {
    process *p = context;
    if (p->slot_count < BKS_COUNT(p->slots))
        p->slots[p->slot_count++] = caller->slot;
    bool is_within = caller->sp - p->sp <= p->stack.size &&
                     (!caller->slot || bks_fits(caller->slot - p->sp, WORD, p->stack.size));
    return is_within ? BKS_OK : BKS_ERROR_NOT_IN_DUMP;
}

static bks_status find_module(void *context, uint64_t pc, bks_module *module) {
    const process *p = context;
    /* This spares the search for a table that is known not to be there. */
    if (p->kept_guess) {
        *module = (bks_module){.start = pc, .end = pc + 1, .flags = BKS_MODULE_JIT};
        return BKS_OK;
    }
    jit_entry *entry = (jit_entry *)entry_at(p, pc);
    if (!entry)
        return BKS_ERROR_NOT_FOUND;
    const bks_perf_code *code = &entry->code;
    *module = (bks_module){.start = code->start,
                           .end = code->start + code->size,
                           .name = entry->name,
                           .flags = BKS_MODULE_JIT};
    if (!entry->frames.address)
        entry->frames = bks_jitdump_frames(code, bks_cpu_for(p->m->arch, false));
    module->sections[BKS_SECTION_EH_FRAME] = entry->frames;
    return BKS_OK;
}

static bks_status find_symbol(void *context, uint64_t address, const char **name, uint64_t *start) {
    const jit_entry *entry = entry_at(context, address);
    if (!entry)
        return BKS_ERROR_NOT_FOUND;
    *name = entry->name;
    *start = entry->code.start;
    return BKS_OK;
}

bks_accessors memory_accessors(bks_arch arch) {
    return (bks_accessors){.size = sizeof(bks_accessors),
                           .kind = "recording",
                           .arch = arch,
                           .read = read_sample,
                           .fix_return = keep_to_copy,
                           .describe_frame = guesses_describe,
                           .find_module = find_module,
                           .find_symbol = find_symbol};
}
