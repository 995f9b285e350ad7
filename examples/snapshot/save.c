/* Writes the registers, the stack, and the read-only segments of every loaded image. */
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include "snapshot.h"

static int add_image(struct dl_phdr_info *image, size_t size, void *context) {
    snapshot_header *header = context;
    const Elf64_Phdr *end = image->dlpi_phdr + image->dlpi_phnum;
    uint64_t eh_frame_hdr = 0;
    (void)size;
    for (const Elf64_Phdr *segment = image->dlpi_phdr; segment < end; segment++)
        if (segment->p_type == PT_GNU_EH_FRAME)
            eh_frame_hdr = image->dlpi_addr + segment->p_vaddr;
    for (const Elf64_Phdr *segment = image->dlpi_phdr; segment < end; segment++) {
        if (segment->p_type != PT_LOAD || (segment->p_flags & PF_W))
            continue;
        if (header->range_count == MAX_RANGES)
            return 1;
        /* Memory is asked for in aligned words, so a range ends on one. */
        header->ranges[header->range_count++] = (range){
            image->dlpi_addr + segment->p_vaddr, (segment->p_memsz + 7) / 8 * 8, eh_frame_hdr};
    }
    return 0;
}

static bool copy_range(int memory, range from, FILE *file) {
    char block[4096];
    for (uint64_t done = 0; done < from.size; done += sizeof block) {
        size_t size = from.size - done < sizeof block ? from.size - done : sizeof block;
        if (pread(memory, block, size, (off_t)(from.start + done)) != (ssize_t)size ||
            fwrite(block, size, 1, file) != 1)
            return false;
    }
    return true;
}

bool save_snapshot(FILE *file, const void *stack_end) {
    snapshot_header header = {.magic = SNAPSHOT_MAGIC};
    unw_context_t context;
    unw_cursor_t cursor;
    unw_getcontext(&context);
    unw_init_local(&cursor, &context);
    for (int number = 0; number < REGISTER_COUNT; number++)
        unw_get_reg(&cursor, number, &header.registers[number]);
    uint64_t sp = header.registers[UNW_REG_SP];
    header.ranges[header.range_count++] = (range){sp, (uintptr_t)stack_end - sp, 0};
    if (dl_iterate_phdr(add_image, &header) != 0 || fwrite(&header, sizeof header, 1, file) != 1)
        return false;

    int memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    if (memory < 0)
        return false;
    bool is_saved = true;
    for (uint64_t i = 0; is_saved && i < header.range_count; i++)
        is_saved = copy_range(memory, header.ranges[i], file);
    close(memory);
    return is_saved && print_trace(&cursor);
}
