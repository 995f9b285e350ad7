/* RuntimeDyld's jump stubs in memory that is not ours. They get an object of their own, which is
 * how a region keeps from some publishers. */
#include <backstair/target.h>

#include "format/dwarf/emit.h"
#include "image/elf/write.h"
#include "link.h"

/* What each of this CPU's stubs has, whatever it leads to. */
#ifdef __aarch64__
static const bks_cpu *const cpu = &bks_cpu_aarch64;
enum { STUB_SIZE = 20, MARK_OFFSET = 16 };
static const uint8_t mark[] = {0x00, 0x02, 0x1f, 0xd6}; /* br x16 */
#else
static const bks_cpu *const cpu = &bks_cpu_x86_64;
enum { STUB_SIZE = 6, MARK_OFFSET = 0 };
static const uint8_t mark[] = {0xff, 0x25}; /* jmp *disp32(%rip) */
#endif

enum { MOST_ROOMS = BKS_SHN_LORESERVE / 2 };

bool bks_llvm_is_described(uint64_t address) {
    bks_module module;
    return bks_target_find_module(bks_target_self(), address, &module) == BKS_OK &&
           module.sections[BKS_SECTION_REGION].size;
}

static size_t size_of_stubs(const bks_llvm_stub_room *room) {
    uint8_t bytes[sizeof mark];
    size_t count = 0;
    while (count < room->most &&
           bks_target_read(bks_target_self(), room->address + count * STUB_SIZE + MARK_OFFSET,
                           bytes, sizeof bytes) == BKS_OK &&
           !memcmp(bytes, mark, sizeof mark))
        count++;
    return count * STUB_SIZE;
}

bks_status bks_llvm_commit_found_stubs(bks_jit *jit, const bks_llvm_stub_room *rooms, size_t count,
                                       bks_object **object, bks_error *error) {
    bks_elf_writer elf;
    bks_writer frames = {0};
    bks_eh_writer writer = {.out = &frames};
    bks_elf_writer_init(&elf);
    for (size_t i = 0; i < count && i < MOST_ROOMS; i++) {
        uint64_t start = rooms[i].address;
        size_t size = size_of_stubs(&rooms[i]);
        /* A stub or two can lie in what passed for the padding between a region's sections. */
        if (!size || bks_llvm_is_described(start))
            continue;
        bks_elf_add_function(&elf, BKS_LLVM_STUBS, bks_elf_add_text(&elf, start, size), 0, size);
        bks_row_writer rows;
        bks_eh_begin_rows(&rows, &writer, cpu, &(bks_fde){.start = start, .end = start + size});
        bks_eh_end_fde(&writer);
    }
    bool has_stubs = frames.size != 0;
    bks_elf_add_data(&elf, ".eh_frame", &frames);
    bks_writer file = bks_elf_writer_finish(&elf, cpu->elf_machine);
    /* libgcc 12 would look for the sections that follow a stub in the stub's table alone. */
    const bks_object_options options = {.size = sizeof options,
                                        .data = file.data,
                                        .data_size = file.size,
                                        .name = BKS_LLVM_STUBS,
                                        .suppress = BKS_PUBLISH_UNWINDER | BKS_PUBLISH_GDB};
    bks_status status = file.failed ? bks_fail_no_memory(error) : BKS_OK;
    if (status == BKS_OK && has_stubs)
        status = bks_object_commit(jit, &options, object, error);
    bks_writer_deinit(&file);
    return status;
}
