/* ELF dumps: /proc/vmcore, makedumpfile -E and QEMU's dump-guest-memory. */
#include <elf.h>

#include "dump/dump.h"

enum { MAX_SEGMENTS = 1 << 22 };

static const char *machine_name(unsigned machine) {
    static const struct {
        uint16_t machine;
        const char *name;
    } names[] = {{EM_386, "i386"},         {EM_ARM, "32-bit Arm"},
                 {EM_PPC, "PowerPC"},      {EM_PPC64, "ppc64"},
                 {EM_S390, "s390"},        {EM_RISCV, "RISC-V"},
                 {EM_MIPS, "MIPS"},        {EM_SPARCV9, "SPARC"},
                 {258, "LoongArch"},       {EM_AARCH64, "big-endian or 32-bit AArch64"},
                 {EM_X86_64, "32-bit x86"}};
    for (size_t i = 0; i < COUNT(names); i++)
        if (names[i].machine == machine)
            return names[i].name;
    return "an unknown CPU";
}

static bks_status check_header(const Elf64_Ehdr *header, bks_error *error) {
    bool is_little = header->e_ident[EI_DATA] == ELFDATA2LSB;
    unsigned machine = is_little ? header->e_machine : __builtin_bswap16(header->e_machine);
    if (!is_little || header->e_ident[EI_CLASS] != ELFCLASS64 ||
        (machine != EM_X86_64 && machine != EM_AARCH64))
        return FAIL(error, BKS_ERROR_UNSUPPORTED,
                    "the dump is for %s (ELF machine %u); only x86-64 and AArch64 are supported",
                    machine_name(machine), machine);
    if (header->e_type != ET_CORE)
        return FAIL(error, BKS_ERROR_NOT_FOUND, "not a kernel dump: an ELF file, but no core");
    if (header->e_phentsize != sizeof(Elf64_Phdr))
        return FAIL(error, BKS_ERROR_MALFORMED, "its program headers have the wrong size");
    return BKS_OK;
}

static bks_status add_segment(dump *to, const Elf64_Phdr *header, bks_error *error) {
    uint64_t available = to->file.size - smaller(header->p_offset, to->file.size);
    to->file.is_cut |= header->p_filesz > available;
    dump_segment segment = {header->p_paddr, smaller(header->p_filesz, available),
                            header->p_offset};
    if (!segment.size || segment.address > INT64_MAX)
        return BKS_OK;
    return APPEND(to->segments, segment) ? BKS_OK : FAIL_NO_MEMORY(error);
}

/* /proc/vmcore lists the kernel's image a second time. */
static void drop_contained_segments(dump *to) {
    SORT(to->segments, compare_keys);
    size_t kept = 0;
    uint64_t end = 0;
    for (size_t i = 0; i < to->segments.count; i++) {
        dump_segment segment = to->segments.items[i];
        if (segment.address + segment.size > end) {
            end = segment.address + segment.size;
            to->segments.items[kept++] = segment;
        }
    }
    to->segments.count = kept;
}

/* Segments that share bytes or span holes would make a search of a small file endless. A damaged
 * size claims the file once over, and the dump is still of use. */
static bks_status check_total(const dump *from, bks_error *error) {
    enum { TIMES_THE_FILE = 4 };
    uint64_t left = TIMES_THE_FILE * from->file.stored_size;
    for (size_t i = 0; i < from->segments.count; i++) {
        if (from->segments.items[i].size > left)
            return FAIL(error, BKS_ERROR_MALFORMED, "its segments are far larger than the file");
        left -= from->segments.items[i].size;
    }
    return BKS_OK;
}

bks_status vmcore_open(dump *to, bks_error *error) {
    Elf64_Ehdr header;
    if (file_read(&to->file, 0, &header, sizeof header) != BKS_OK)
        return FAIL(error, BKS_ERROR_TRUNCATED, "the file ends within its ELF header");
    TRY(check_header(&header, error));
    uint64_t count = header.e_phnum;
    Elf64_Shdr first;
    if (count == PN_XNUM && file_read(&to->file, header.e_shoff, &first, sizeof first) == BKS_OK)
        count = first.sh_info;
    if (count > MAX_SEGMENTS)
        return FAIL(error, BKS_ERROR_LIMIT, "the dump has over %d segments", MAX_SEGMENTS);
    for (uint64_t i = 0; i < count; i++) {
        Elf64_Phdr each;
        if (i * sizeof each > to->file.stored_size ||
            file_read(&to->file, header.e_phoff + i * sizeof each, &each, sizeof each) != BKS_OK)
            return FAIL(error, BKS_ERROR_TRUNCATED, "the file ends within its program headers");
        if (each.p_type == PT_NOTE)
            TRY(dump_add_notes(to, each.p_offset, each.p_filesz, error));
        else if (each.p_type == PT_LOAD)
            TRY(add_segment(to, &each, error));
    }
    drop_contained_segments(to);
    return check_total(to, error);
}
