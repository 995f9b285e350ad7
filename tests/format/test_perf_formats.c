#include <stdlib.h>

#include "base/writer.h"
#include "format/perf/perf.h"
#include "support/unit.h"

typedef bks_status (*file_reader)(bks_span file, bks_perf_visitor visit, void *context,
                                  bks_error *error);

static char seen[4096];

static bks_status note(void *context, const bks_perf_code *code) {
    const bks_span *file = context;
    assert_true(bks_fits((uint64_t)(code->name.data - file->data), code->name.size, file->size));
    size_t used = strlen(seen);
    snprintf(seen + used, sizeof seen - used, "%" PRIx64 "+%" PRIx64 "=%.*s", code->start,
             code->size, (int)code->name.size, code->name.data);
    bks_jitdump_line_reader lines = bks_jitdump_lines(code);
    for (bks_jitdump_line line; used = strlen(seen), bks_jitdump_next_line(&lines, &line);)
        snprintf(seen + used, sizeof seen - used, " %" PRIu64 ":%s:%" PRIu32, line.offset,
                 line.file, line.line);
    snprintf(seen + used, sizeof seen - used, "|");
    return BKS_OK;
}

/* Reads an exact copy, so that the sanitizer sees an overrun. */
static bks_status read_copy(file_reader read, const void *data, size_t size, bks_error *error) {
    uint8_t *copy = malloc(size + !size);
    bks_span file = {copy ? memcpy(copy, data, size) : NULL, size};
    *seen = 0;
    bks_status status = read(file, note, &file, error);
    free(copy);
    return status;
}

static const char map[] = "\xef\xbb\xbf"
                          "7f00 1a plain\n"
                          "0x7F20 0X1B LazyCompile:*f /a b.js:1\r\n"
                          "\n \r\n"
                          "  00007f40\t\t8 \t tabs  \n"
                          "ffffffffffffffff 1 top\n"
                          "7f60 10 half a na";

TEST(a_perf_map_is_read_as_runtimes_write_it) {
    assert_ok(read_copy(bks_perf_map_read, map, strlen(map), NULL));
    assert_string_equal(
        seen, "7f60+10=half a na|7f00+1a=plain|7f20+1b=LazyCompile:*f /a b.js:1|7f40+8=tabs|"
              "ffffffffffffffff+1=top|");
}

TEST(bad_lines_are_skipped_and_reported) {
    static const char text[] = "10 1 a\n1g 1 b\n10000000000000000 1 c\n20 1\n0x 1 d\n30 1 e\n";
    bks_error error;
    assert_status(read_copy(bks_perf_map_read, text, strlen(text), &error), BKS_ERROR_MALFORMED);
    assert_string_equal(seen, "10+1=a|30+1=e|");
    assert_mentions(error.message, "line 2 is not");
    assert_mentions(error.message, "skipped 4");
}

/* Every record's fixed fields are 64-bit words, if the pid and tid count as one. */
static void write_record(bks_writer *out, uint32_t kind, const uint64_t *words, size_t count,
                         const void *tail, size_t tail_size) {
    bks_write_u32(out, kind);
    bks_write_u32(out, (uint32_t)(16 + 8 * count + tail_size));
    bks_write_u64(out, 0);
    bks_write_bytes(out, words, 8 * count);
    bks_write_bytes(out, tail, tail_size);
}

static bks_writer make_jitdump(uint64_t shift) {
    bks_writer out = {0}, lines = {0};
    bks_write_bytes(&out, (uint32_t[10]){0x4a695444, 1, 40}, 40);
    bks_write_bytes(&lines, (uint64_t[]){0x1000 + shift, 7}, 16);
    bks_write_string(&lines, "a.js");
    bks_write_bytes(&lines, (uint64_t[]){0x1004 + shift, 9}, 16);
    bks_write_string(&lines, "\xff");
    write_record(&out, 2, (uint64_t[]){0x1000, 2}, 2, lines.data, lines.size);
    write_record(&out, 99, (uint64_t[]){0}, 1, "", 1);
    write_record(&out, 0, (uint64_t[]){0, 0x1000, 0x1000, 8, 5}, 5, "f\0........", 10);
    write_record(&out, 1, (uint64_t[]){0, 0x2000, 0x1000, 0x2000, 8, 5}, 6, "", 1);
    write_record(&out, 0, (uint64_t[]){0, 0x1000, 0x1000, 2, 6}, 5, "g\0..", 4);
    bks_writer_deinit(&lines);
    return out;
}

TEST(a_jitdump_gives_lines_and_follows_moves) {
    static const char whole[] = "1000+8=f 0:a.js:7 4:a.js:9|2000+8=f 0:a.js:7 4:a.js:9|1000+2=g|";
    for (uint64_t shift = 0; shift <= 0x40; shift += 0x40) {
        bks_writer file = make_jitdump(shift);
        for (size_t size = 0; size <= file.size; size++) {
            assert_ok(read_copy(bks_jitdump_read, file.data, size, NULL));
            assert_memory_equal(seen, whole, strlen(seen));
        }
        assert_string_equal(seen, whole);
        bks_writer_deinit(&file);
    }
}

TEST(a_jitdump_of_another_kind_is_refused) {
    bks_writer file = make_jitdump(0);
    file.data[4] = 3;
    assert_status(read_copy(bks_jitdump_read, file.data, file.size, NULL), BKS_ERROR_UNSUPPORTED);
    file.data[0] = 0;
    assert_status(read_copy(bks_jitdump_read, file.data, file.size, NULL), BKS_ERROR_MALFORMED);
    bks_writer_deinit(&file);
}

TEST(damage_never_leads_outside_the_file) {
    for (uint64_t seed = 4, round = 0; round < 5000; round++) {
        bks_writer file = make_jitdump(0);
        char text[sizeof map];
        memcpy(text, map, sizeof map);
        for (size_t i = 0; i < 3; i++) {
            file.data[random_below(&seed, file.size)] = (uint8_t)random_next(&seed);
            text[random_below(&seed, sizeof text)] = (char)random_next(&seed);
        }
        (void)read_copy(bks_jitdump_read, file.data, file.size, NULL);
        (void)read_copy(bks_perf_map_read, text, sizeof text, NULL);
        bks_writer_deinit(&file);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_perf_map_is_read_as_runtimes_write_it),
        cmocka_unit_test(bad_lines_are_skipped_and_reported),
        cmocka_unit_test(a_jitdump_gives_lines_and_follows_moves),
        cmocka_unit_test(a_jitdump_of_another_kind_is_refused),
        cmocka_unit_test(damage_never_leads_outside_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
