/* A process's memory with other people's lists of code in it, as each reader takes it.
 * Covers: src/format/registered/[a-z]*.c src/format/win64/dynamic.c src/image/elf/gdb_list.c
 * src/space/sources/list_sites_win64.c */
#include "format/registered/search.h"
#include "format/win64/dynamic.h"
#include "image/elf/gdb_list.h"
#include "space/sources/list_sites.h"
#include "support/foreign.h"
#include "support/fuzz.h"

/* The input lies at START, and each list begins there. */
enum { START = 0x10000, SITE_SIZE = 64, CODE = 0x20000, PC = CODE + 4 };

/* Fewer than the readers allow, since a small input can reach that limit. */
enum { STEPS = 2000 };

static bks_status view_input(void *input, uint64_t address, size_t length, bks_span *span) {
    return bks_span_slice(*(bks_span *)input, address - START, length, span) ? BKS_OK
                                                                             : BKS_ERROR_UNMAPPED;
}

static bks_status read_input(void *input, uint64_t address, void *buffer, size_t length) {
    return bks_span_copy(*(bks_span *)input, address - START, buffer, length) ? BKS_OK
                                                                              : BKS_ERROR_UNMAPPED;
}

static size_t visits;

static bks_status check_fde(bks_fde_search *search, const bks_registered_fde *found) {
    bks_cfi cfi;
    bks_fde fde;
    bks_row row;
    bks_fault ignored;
    FUZZ_CHECK(found->start <= search->last && search->first < found->end);
    FUZZ_CHECK(search->witness.count + 2 <= BKS_MAX_FACTS); /* the table adds two */
    if (bks_load_registered(search, found, &cfi, &fde) == BKS_OK) {
        visits++;
        (void)bks_cfi_row(&cfi, &fde, fde.start, &row, &ignored);
    }
    return BKS_OK;
}

static bks_status check_function(void *memory, const bks_dynamic_code *code) {
    bks_module module;
    bks_describe_dynamic(memory, code, code->start, &module);
    FUZZ_CHECK(module.start == code->start && module.start < module.end);
    visits++;
    return BKS_OK;
}

static bks_status check_object(void *context, const bks_gdb_object *object) {
    uint64_t text, data;
    (void)context;
    bks_gdb_object_bases(object, &text, &data);
    visits += text == CODE && !bks_gdb_object_relocates(object, 1);
    return BKS_OK;
}

static void search_all(bks_memory *memory, uint64_t first, uint64_t last) {
    for (unsigned kind = BKS_LIST_LIBGCC; kind <= BKS_LIST_WINE; kind++) {
        const bks_list_site site = {START, SITE_SIZE, (uint16_t)kind, false};
        bks_fde_search fdes = {.cpu = &bks_cpu_x86_64,
                               .memory = memory,
                               .first = first,
                               .last = last,
                               .visit = check_fde,
                               .steps = BKS_MAX_REGISTERED_STEPS - STEPS};
        bks_dynamic_search functions = {
            memory, first, last, check_function, memory, BKS_MAX_DYNAMIC_STEPS - STEPS, false};
        bks_status status = kind < BKS_LIST_WINDOWS ? bks_search_registered(&fdes, &site)
                                                    : bks_search_dynamic(&functions, &site);
        FUZZ_CHECK(status == BKS_OK || status == BKS_ERROR_LIMIT);
    }
}

void fuzz_one(bks_span input) {
    bks_memory memory = {&input, read_input, view_input};
    const char *problem;
    bks_list_site site;
    search_all(&memory, PC, PC);
    search_all(&memory, 0, UINT64_MAX);
    FUZZ_CHECK(bks_gdb_list_each(&memory, START, check_object, NULL, &problem) == BKS_OK);
    visits += bks_find_function_table_list(&memory, START, &site);
}

/* Each seed is words in rows of ROW, which point to each other. */
enum { ROW = 12, ROWS = 8, TABLE = ROWS - 2 };
typedef uint64_t image[ROWS][ROW];

#define AT(row) (START + (row) * sizeof(uint64_t[ROW]))
#define PAIR(low, high) ((uint64_t)(high) << 32 | (low))

static void add_seed(image words) {
    const bks_span seed = {(const uint8_t *)words, sizeof(image)};
    const foreign_function function = {(uint8_t *)CODE, 8};
    if (!words[TABLE][0])
        (void)foreign_write_table((uint8_t *)words[TABLE], &function, 1, FOREIGN_ABSOLUTE, 0);
    visits = 0;
    fuzz_one(seed);
    FUZZ_CHECK(visits);
    fuzz_add_seed(seed);
}

static void add_ntdll_seed(void) {
    image words = {[0][7] = PAIR(0, 0x40), /* the PE header */
                   [2][1] = AT(3) - START, /* and its exports */
                   [3] = {[3] = PAIR(1, AT(3) - START + 40),
                          PAIR(AT(3) - START + 44, AT(3) - START + 48),
                          PAIR(AT(4) - START, AT(5) - START)},
                   [4] = {(uint64_t)(AT(TABLE) - AT(4) - 7) << 24 | 0x058d48},
                   [TABLE] = {AT(TABLE), AT(TABLE)}};
    memcpy(words[5], "RtlGetFunctionTableListHead", sizeof "RtlGetFunctionTableListHead");
    add_seed(words);
}

static void add_gdb_seed(void) {
    image words = {{1, 0, AT(1)}, {0, 0, AT(2), 4 * sizeof words[0]}};
    const struct {
        bks_elf_header header;
        bks_elf_section sections[3];
        char names[8];
    } object = {{{'\177', 'E', 'L', 'F'},
                 BKS_ELFCLASS64,
                 BKS_ELFDATA2LSB,
                 .sections_offset = 64,
                 .section_size = 64,
                 .section_count = 3,
                 .names_index = 2},
                {{0}, {.name = 1, .address = CODE}, {.offset = 256, .size = 8}},
                "\0.text"};
    memcpy((uint8_t *)words + AT(2) - START, &object, sizeof object);
    add_seed(words);
}

void fuzz_make_seeds(void) {
    enum { UNSEEN = 0x7f8, SORTED_ARRAY = 3, FDE = FOREIGN_CIE_SIZE };
    /* libgcc's lists, and its tree */
    add_seed((image){{AT(1), AT(2)},
                     {UINT64_MAX, 0, 0, AT(TABLE), UNSEEN},
                     {CODE, 0, 0, AT(3), SORTED_ARRAY},
                     {AT(4)},
                     {AT(TABLE)}});
    add_seed((image){{AT(1)},
                     {4, PAIR(2, 0), CODE - 1, AT(2), UINT64_MAX, AT(3)},
                     {5, PAIR(0, 1)},
                     {8, PAIR(1, 1), CODE, FOREIGN_SIZE, AT(4)},
                     {UINT64_MAX, 0, 0, AT(TABLE), UNSEEN}});
    /* LLVM's array */
    add_seed((image){{AT(1), AT(1) + 32, AT(1) + 2048},
                     {0, CODE, CODE + FOREIGN_SIZE, AT(TABLE) + FDE}});
    /* Windows' list, and Wine's */
    add_seed((image){{AT(1), AT(1)},
                     {AT(0), AT(0), AT(2), 0, CODE, CODE + 64, CODE, [10] = PAIR(1, 2)},
                     {PAIR(32, 64), PAIR(0, 0), PAIR(16, 0)}});
    add_seed((image){{AT(1), AT(1)},
                     {AT(0), AT(0), CODE, CODE + 64, AT(2), PAIR(2, 2)},
                     {PAIR(0, 16), PAIR(0, 32), PAIR(64, 0)}});
    add_ntdll_seed();
    add_gdb_seed();
}
