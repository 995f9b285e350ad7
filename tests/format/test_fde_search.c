/* Tables with empty, nested and like-starting entries, against a plain search of the same ranges.
 */
#include <stdlib.h>

#include "base/array.h"
#include "format/dwarf/constants.h"
#include "format/dwarf/emit.h"
#include "format/win64/info.h"
#include "support/unit.h"

enum { CODE = 0x10000, FRAMES = 0x20000, HEADER = 0x80000, MOST = 1024, SLOT = 16 };

typedef struct range {
    uint64_t start, end, fde;
} range;

typedef struct scene {
    range ranges[MOST]; /* in the section's order */
    size_t count;
    bks_writer frames, header;
} scene;

static void add(scene *s, uint64_t start, uint64_t size) {
    s->ranges[s->count++] = (range){CODE + start, CODE + start + size, 0};
}

static bool is_covered(const scene *s, uint64_t pc) {
    for (size_t i = 0; i < s->count; i++)
        if (s->ranges[i].start <= pc && pc < s->ranges[i].end)
            return true;
    return false;
}

static void write_frames(scene *s) {
    bks_eh_writer writer = {.out = &s->frames};
    for (range *r = s->ranges; r < s->ranges + s->count; r++) {
        bks_eh_begin_fde(&writer, &(bks_fde){.cie = {.code_alignment = 1,
                                                     .personality_encoding = DW_EH_PE_omit,
                                                     .lsda_encoding = DW_EH_PE_omit},
                                             .start = r->start,
                                             .end = r->end});
        r->fde = FRAMES + writer.fde_offset;
        bks_eh_end_fde(&writer);
    }
    bks_eh_finish(&writer);
}

static int by_start_and_place(const void *a, const void *b) {
    const range *left = a;
    const range *right = b;
    return left->start != right->start ? bks_compare(left->start, right->start)
                                       : bks_compare(left->fde, right->fde);
}

/* Like lld, `first_only` lists one FDE for each start. */
static void write_header(scene *s, bool is_usual, bool first_only) {
    range sorted[MOST];
    memcpy(sorted, s->ranges, s->count * sizeof *sorted);
    qsort(sorted, s->count, sizeof *sorted, by_start_and_place);
    uint32_t count = 0;
    for (size_t i = 0; i < s->count; i++)
        if (!first_only || !count || sorted[count - 1].start != sorted[i].start)
            sorted[count++] = sorted[i];
    const uint8_t head[] = {1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
                            is_usual ? DW_EH_PE_datarel | DW_EH_PE_sdata4 : DW_EH_PE_udata8};
    const uint32_t words[] = {(uint32_t)(FRAMES - HEADER - sizeof head), count};
    s->header.size = 0;
    bks_write_bytes(&s->header, head, sizeof head);
    bks_write_bytes(&s->header, words, sizeof words);
    for (size_t i = 0; i < 2 * (size_t)count; i++) {
        uint64_t value =
            (i % 2 ? sorted[i / 2].fde : sorted[i / 2].start) - (is_usual ? HEADER : 0);
        bks_write_bytes(&s->header, &value, is_usual ? 4 : 8);
    }
}

static void check_header(const scene *s, const bks_cfi *cfi, uint64_t size) {
    const bks_section header = {HEADER, s->header.size, s->header.data};
    for (uint64_t pc = CODE - 1; pc <= CODE + size; pc++) {
        bks_fde fde;
        bks_fault fault;
        bks_status status = bks_cfi_find_fde(cfi, &header, pc, &fde, &fault);
        assert_status(status, is_covered(s, pc) ? BKS_OK : BKS_ERROR_NOT_FOUND);
        assert_true(status != BKS_OK || (fde.start <= pc && pc < fde.end));
    }
}

static void check_every_header(scene *s, uint64_t size) {
    write_frames(s);
    const bks_cfi cfi = {.cpu = &bks_cpu_x86_64,
                         .section = {FRAMES, s->frames.size, s->frames.data}};
    bks_fault fault;
    assert_ok(bks_cfi_build_header(&cfi, &s->header, &fault));
    check_header(s, &cfi, size);
    for (unsigned form = 0; form < 4; form++) {
        write_header(s, form & 1, form & 2);
        check_header(s, &cfi, size);
    }
    bks_writer_deinit(&s->frames);
    bks_writer_deinit(&s->header);
}

/* Each slot of the code has up to four entries, which start and end anywhere in it. */
static void scatter(scene *s, size_t slots, uint64_t *seed) {
    for (size_t slot = 0; slot < slots; slot++)
        for (uint64_t left = 1 + random_below(seed, 4); left; left--) {
            uint64_t start = 4 * random_below(seed, 3);
            add(s, slot * SLOT + start, random_below(seed, 2) * random_below(seed, SLOT - start));
        }
}

TEST(an_empty_fde_hides_none_however_far_away) {
    for (int real_first = 0; real_first < 2; real_first++) {
        scene s = {0};
        add(&s, 0, real_first ? 8 : 0);
        for (size_t i = 0; i < 500; i++)
            add(&s, 0, 0);
        add(&s, 0, real_first ? 0 : 8);
        check_every_header(&s, SLOT);
    }
}

TEST(an_fde_is_found_past_those_inside_it) {
    scene s = {0};
    add(&s, 0, 2 * BKS_CFI_NEARBY_ENTRIES + 4);
    for (size_t i = 1; i <= BKS_CFI_NEARBY_ENTRIES; i++)
        add(&s, 2 * i, 1);
    check_every_header(&s, 3 * BKS_CFI_NEARBY_ENTRIES);
}

TEST(scattered_fdes) {
    uint64_t seed = 1;
    for (int round = 0; round < 100; round++) {
        scene s = {0};
        size_t slots = 1 + random_below(&seed, 12);
        scatter(&s, slots, &seed);
        check_every_header(&s, slots * SLOT);
    }
}

static bks_status find_win64(const bks_win64_entry *entries, size_t count, uint64_t pc) {
    const bks_section pdata = {0, count * sizeof *entries, entries};
    bks_win64_entry entry;
    bks_fault fault;
    bks_status status =
        bks_win64_find_entry(&(bks_win64_tables){.pdata = &pdata}, pc, &entry, &fault);
    assert_true(status != BKS_OK || (entry.begin <= pc && pc < entry.end));
    return status;
}

TEST(scattered_win64_entries) {
    uint64_t seed = 2;
    for (int round = 0; round < 100; round++) {
        scene s = {0};
        scatter(&s, 12, &seed);
        qsort(s.ranges, s.count, sizeof *s.ranges, by_start_and_place);
        bks_win64_entry entries[MOST];
        for (size_t i = 0; i < s.count; i++)
            entries[i] =
                (bks_win64_entry){(uint32_t)s.ranges[i].start, (uint32_t)s.ranges[i].end, 0};
        for (uint64_t pc = CODE - 1; pc <= CODE + 12 * SLOT; pc++)
            assert_status(find_win64(entries, s.count, pc),
                          is_covered(&s, pc) ? BKS_OK : BKS_ERROR_NOT_FOUND);
    }
}

TEST(too_many_empty_win64_entries_are_not_taken_for_a_leaf) {
    static bks_win64_entry entries[4098] = {{CODE, CODE + 8, 0}};
    for (size_t i = 1; i < BKS_COUNT(entries); i++)
        entries[i] = (bks_win64_entry){CODE, CODE, 0};
    assert_ok(find_win64(entries, BKS_COUNT(entries) - 1, CODE));
    assert_status(find_win64(entries, BKS_COUNT(entries), CODE), BKS_ERROR_LIMIT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_fde_hides_none_however_far_away),
        cmocka_unit_test(an_fde_is_found_past_those_inside_it), cmocka_unit_test(scattered_fdes),
        cmocka_unit_test(scattered_win64_entries),
        cmocka_unit_test(too_many_empty_win64_entries_are_not_taken_for_a_leaf)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
