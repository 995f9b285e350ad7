#include "target/core/core.h"

#include <stdlib.h>

#include "arch/cpu.h"
#include "image/dump_kind.h"
#include "locate/options.h"
#include "os/file.h"
#include "target/userspace/registers.h"

static bks_status read_memory(void *context, uint64_t address, void *buffer, size_t length) {
    const bks_core *core = context;
    for (size_t done = 0, size; done < length; done += size) {
        uint64_t at = address + done;
        uint8_t *place = (uint8_t *)buffer + done;
        const bks_core_segment *segment = bks_core_segment_at(core, at);
        uint64_t into = segment ? at - segment->start : 0;
        if (segment && into < segment->present) {
            size = bks_min(segment->present - into, length - done);
            memcpy(place, core->elf.file.data + segment->offset + into, size);
            continue;
        }
        /* A file stands in for one page at most. The core may hold the next, changed. */
        uint64_t gap = bks_distance_to_next(&core->segments, sizeof *segment, at);
        size = bks_min(bks_min(gap, BKS_SMALL_PAGE - at % BKS_SMALL_PAGE), length - done);
        bks_status status = bks_target_read_file(core->space.target, at, place, size);
        if (status != BKS_OK)
            return status == BKS_ERROR_UNMAPPED && segment ? BKS_ERROR_NOT_IN_DUMP : status;
    }
    return BKS_OK;
}

/* Where a CPU asks for this, its register set begins with its general registers, in order. */
static bks_status read_register(void *context, uint64_t handle, uint32_t number, uint64_t *value) {
    const bks_writer *threads = &((const bks_core *)context)->space.threads;
    bool is_read = handle - 1 < BKS_ITEM_COUNT(*threads, bks_user_thread) &&
                   bks_span_copy(BKS_ITEMS(*threads, bks_user_thread)[handle - 1].register_set,
                                 number * sizeof *value, value, sizeof *value);
    return is_read ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

/* A count over 65,534 is kept in a section header at the very end, which a cut core has lost. The
 * kernel puts the first segment's bytes right after the program headers. */
static void recount_segments(bks_elf *elf) {
    bks_elf_segment first;
    if (elf->header.segment_count != BKS_PN_XNUM || elf->section_count ||
        !bks_elf_segment_at(elf, 0, &first) || first.offset < elf->header.segments_offset)
        return;
    uint64_t end = bks_min(first.offset, elf->file.size);
    elf->segment_count = (end - elf->header.segments_offset) / sizeof first;
}

/* So that an address has the same byte wherever a read starts. */
static void end_each_at_the_next(bks_core_segment *segments, size_t count) {
    for (bks_core_segment *each = segments; count > 1; each++, count--) {
        each->end = bks_min(each->end, each[1].start);
        each->present = bks_min(each->present, each->end - each->start);
    }
}

static bks_status read_segments(bks_core *core, uint64_t *promised_size) {
    bks_elf_segment in;
    size_t file_size = core->elf.file.size;
    /* Segments that share their bytes would make a small file a huge memory. A damaged size claims
     * the file once over, and should leave room for the other segments. */
    enum { TIMES_THE_FILE = 4 };
    uint64_t budget = TIMES_THE_FILE * (uint64_t)file_size;
    for (size_t i = 0; bks_elf_segment_at(&core->elf, i, &in); i++) {
        uint64_t end;
        if (in.file_size)
            *promised_size =
                bks_add(in.offset, in.file_size, &end) ? bks_max(*promised_size, end) : UINT64_MAX;
        if (in.type != BKS_PT_LOAD || !in.memory_size || !bks_add(in.address, in.memory_size, &end))
            continue;
        uint64_t present = bks_min(bks_min(in.file_size, in.memory_size),
                                   file_size - bks_min(in.offset, file_size));
        if (present > budget) {
            bks_userspace_warn(&core->space, "the core's segments overlap; some are left out");
            present = 0;
        }
        budget -= present;
        uint32_t flags = in.flags & BKS_PF_X ? BKS_MAPPING_CODE : BKS_MAPPING_NOT_CODE;
        bks_core_segment out = {in.address, end, in.offset, present, flags};
        bks_write_bytes(&core->segments, &out, sizeof out);
    }
    bks_sort_by_start(&core->segments, sizeof(bks_core_segment));
    end_each_at_the_next(BKS_ITEMS(core->segments, bks_core_segment),
                         BKS_ITEM_COUNT(core->segments, bks_core_segment));
    return core->segments.failed ? BKS_ERROR_NO_MEMORY : BKS_OK;
}

static bks_status check_header(bks_core *core, bks_error *error) {
    const bks_elf_header *header = &core->elf.header;
    if (header->type != BKS_ET_CORE)
        return bks_fail(error, BKS_ERROR_MALFORMED, "an ELF file, but not a core");
    const bks_cpu *cpu = bks_cpu_for_elf(header->machine);
    if (!cpu) {
        const char *name = bks_elf_machine_name(header->machine);
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "cores of %s (ELF machine %u) are not supported, only " BKS_DUMP_CPUS,
                        name ? name : "this CPU", header->machine);
    }
    core->space.arch = cpu->arch;
    return BKS_OK;
}

static void bound_stacks(bks_core *core) {
    bks_userspace *space = &core->space;
    unsigned sp_number = bks_cpu_for(space->arch, false)->sp;
    BKS_FOR_EACH (bks_user_thread, thread, space->threads) {
        uint64_t sp = thread->thread.registers.value[sp_number];
        const bks_core_segment *stack = bks_core_segment_at(core, sp);
        if (stack)
            bks_userspace_bound_stack(space, thread, sp, stack->start, stack->end);
    }
}

/* The notes list the mappings of files, and gcore writes no segment for what it leaves out. */
static bks_status set_mappings(bks_core *core, bks_error *error) {
    bks_writer *mappings = &core->space.mappings;
    const size_t size_of_files = mappings->size;
    BKS_FOR_EACH (bks_core_segment, segment, core->segments) {
        const bks_mapping anonymous = {
            .start = segment->start, .end = segment->end, .flags = segment->flags};
        const bks_writer files = {.data = mappings->data, .size = size_of_files};
        if (!bks_mapping_at(&files, segment->start) && !BKS_APPEND(*mappings, anonymous))
            return bks_fail_no_memory(error);
    }
    const bks_core_segment *last = bks_last_at_or_below(&core->segments, sizeof *last, UINT64_MAX);
    if (!core->map.pointer_auth_mask && last)
        core->map.pointer_auth_mask = bks_signature_mask_above(last->end);
    bks_status status = bks_userspace_set_mappings(&core->space, core->map, error);
    bks_writer_deinit(mappings);
    return status;
}

static bks_status read_contents(bks_core *core, bks_error *error) {
    const bks_span file = core->elf.file;
    recount_segments(&core->elf);
    uint64_t promised_size = 0;
    if (read_segments(core, &promised_size) != BKS_OK)
        return bks_fail_no_memory(error);
    char cut[160] = "";
    if (promised_size > file.size) {
        (void)snprintf(cut, sizeof cut,
                       "the core is cut short (it has %zu bytes, and its headers say %" PRIu64
                       "); did a size limit or a full disk cut it?",
                       file.size, promised_size);
        bks_userspace_warn(&core->space, "%s", cut);
    }
    bks_status status = bks_core_read_notes(core, error);
    /* Only a process has these two notes, whatever its segments give as physical addresses. */
    if (!core->map.auxv && !core->space.mappings.size && bks_dump_kind_of(file) == BKS_DUMP_KERNEL)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "a kernel's dump, not a process's core");
    BKS_TRY(status);
    if (!core->space.threads.size && *cut)
        return bks_fail(error, BKS_ERROR_TRUNCATED, "no thread's registers are left: %s", cut);
    if (!core->space.threads.size)
        return bks_fail(error, BKS_ERROR_MALFORMED, "the core holds no Linux thread's registers");
    bound_stacks(core);
    return set_mappings(core, error);
}

static void destroy(void *context) {
    bks_core *core = context;
    bks_userspace_deinit(&core->space);
    bks_writer_deinit(&core->segments);
    if (core->owns_file)
        bks_os_unmap_file(core->elf.file);
    free(core);
}

bks_status bks_core_open_bytes(bks_span file, bool take_file, const bks_open_options *options,
                               bks_target **target, bks_error *error) {
    bks_core *core = calloc(1, sizeof *core);
    if (!core)
        return bks_fail_no_memory(error);
    bks_status status = bks_elf_parse(file, &core->elf, error);
    if (status == BKS_OK)
        status = check_header(core, error);
    if (status != BKS_OK) {
        free(core);
        return status;
    }
    const bks_accessors accessors = {
        .kind = "core", .read = read_memory, .destroy = destroy, .read_register = read_register};
    BKS_TRY(bks_userspace_make_target(&core->space, accessors, options, error));
    status = read_contents(core, error);
    if (status != BKS_OK) {
        bks_target_destroy(core->space.target);
        return status;
    }
    core->owns_file = take_file;
    *target = core->space.target;
    return BKS_OK;
}

static bks_status refuse_compressed(bks_span file, bks_error *error) {
    static const struct {
        const char *magic, *tool;
    } formats[] = {{"\x28\xb5\x2f\xfd", "zstd"},
                   {"\x04\x22\x4d\x18", "lz4"},
                   {"\xfd\x37\x7a\x58", "xz"},
                   {"\x1f\x8b\x08", "gzip"}};
    for (size_t i = 0; i < BKS_COUNT(formats); i++)
        if (bks_span_starts_with(file, formats[i].magic))
            return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                            "the file is compressed; unpack it with %s -d", formats[i].tool);
    return BKS_OK;
}

bks_status bks_target_open_core(const char *path, const bks_open_options *options,
                                bks_target **target, bks_error *error) {
    bks_open_options checked;
    BKS_TRY(bks_open_options_import(&checked, options, error));
    if (!path || !target)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the path and the target must not be NULL");
    bks_span file;
    BKS_TRY(bks_os_map_file(path, &file, error));
    bks_status status = refuse_compressed(file, error);
    if (status == BKS_OK)
        status = bks_core_open_bytes(file, true, options, target, error);
    if (status != BKS_OK) {
        bks_os_unmap_file(file);
        bks_error_prefix(error, "%s", path);
    }
    return status;
}
