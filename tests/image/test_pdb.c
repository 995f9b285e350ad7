/* The PDB reader and writer where no outside tool reaches: large files, limits, rare records. */
#include <backstair/jit.h>
#include <stdlib.h>

#include "dll/offline.h"
#include "image/made_up.h"
#include "image/pdb/reader.h"
#include "support/faults.h"
#include "support/unit.h"
#include "symbol/pe_names.h"

enum { CODE = 0x1000 };

static bks_pdb *open_pdb(const bks_writer *file) {
    bks_pdb *pdb;
    assert_ok(bks_pdb_open(bks_writer_span(file), &pdb, NULL));
    return pdb;
}

static void assert_frames(bks_pdb *pdb, uint32_t rva, const char *expected) {
    char text[MADE_UP_TEXT_SIZE];
    pdb_frames(pdb, rva, text);
    assert_string_equal(text, expected);
}

static bks_status build(const bks_description *description, size_t size, bks_dll_files *files,
                        bks_error *error) {
    offline image;
    offline_reserve(&image, &(bks_layout){.code_size = size});
    offline_describe(&image, description);
    *files = (bks_dll_files){0};
    bks_status status = bks_dll_build(&image.request, files, error);
    offline_deinit(&image);
    return status;
}

TEST(every_byte_of_a_description_reads_back) {
    for (uint64_t seed = 0; seed < 30; seed++) {
        made_up program;
        bks_dll_files files;
        made_up_init(&program, seed, 1 + seed);
        assert_ok(build(&program.description, program.code_size, &files, NULL));
        bks_pdb *pdb = open_pdb(&files.pdb);
        char expected[MADE_UP_TEXT_SIZE];
        for (uint32_t offset = 0; offset < program.code_size; offset++) {
            made_up_frames(&program, offset, expected);
            assert_frames(pdb, CODE + offset, expected);
        }
        assert_frames(pdb, CODE + program.code_size, "");
        bks_pdb_close(pdb);
        bks_dll_files_deinit(&files);
        made_up_deinit(&program);
    }
}

static void assert_same(const bks_writer *a, const bks_writer *b) {
    assert_true(a->size == b->size && !memcmp(a->data, b->data, a->size));
}

TEST(a_failed_allocation_never_changes_a_file_or_an_answer) {
    made_up program;
    offline image;
    bks_dll_files whole = {0};
    made_up_init(&program, 3, 6);
    offline_reserve(&image, &(bks_layout){.code_size = program.code_size});
    offline_describe(&image, &program.description);
    image.request.attachments = &(bks_pdb_attachment){"a.natvis", {(const uint8_t *)"x", 1}};
    image.request.attachment_count = 1;
    assert_ok(bks_dll_build(&image.request, &whole, NULL));
    char expected[MADE_UP_TEXT_SIZE];
    char text[MADE_UP_TEXT_SIZE] = "";
    made_up_frames(&program, 20, expected);
    for (long round = 0; !round || faults_struck(); round++) {
        bks_dll_files files = {0};
        bks_pdb *pdb = NULL;
        faults_arm(FAULT_MEMORY, round, false);
        bks_status status = bks_dll_build(&image.request, &files, NULL);
        if (status == BKS_OK) {
            assert_same(&files.dll, &whole.dll);
            assert_same(&files.pdb, &whole.pdb);
            status = bks_pdb_open(bks_writer_span(&files.pdb), &pdb, NULL);
        }
        assert_true(status == BKS_OK || status == BKS_ERROR_NO_MEMORY);
        for (int attempt = 0; pdb && attempt < 2; attempt++) {
            pdb_frames(pdb, CODE + 20, text);
            assert_true(!*text || !strcmp(text, expected));
        }
        bks_pdb_close(pdb);
        bks_dll_files_deinit(&files);
    }
    faults_disarm();
    assert_string_equal(text, expected);
    bks_dll_files_deinit(&whole);
    offline_deinit(&image);
    made_up_deinit(&program);
}

TEST(long_names_are_cut_and_line_0_is_no_line) {
    static char name[100000];
    memset(name, 'n', sizeof name - 1);
    const bks_line lines[] = {{2, "a", 5, 0}, {4, "a", 0, 0}, {6, "a", 1 << 24, 0}};
    bks_dll_files files;
    assert_ok(build(&(bks_description){.functions = &(bks_function){name, 0, 8, NULL},
                                       .function_count = 1,
                                       .lines = lines,
                                       .line_count = 3},
                    8, &files, NULL));
    bks_pdb *pdb = open_pdb(&files.pdb);
    for (uint32_t offset = 0; offset < 8; offset++) {
        const bks_pdb_frame *frames;
        size_t count;
        assert_ok(bks_pdb_find(pdb, CODE + offset, &frames, &count, NULL));
        assert_int_equal(strlen(frames->name), BKS_CV_MAX_NAME);
        assert_int_equal(frames->line, offset / 2 == 1 ? 5 : 0);
    }
    bks_pdb_close(pdb);
    bks_dll_files_deinit(&files);
}

TEST(calls_that_nest_too_deep_are_refused) {
    static bks_inline calls[BKS_CV_MAX_DEPTH];
    for (uint32_t i = 0; i < BKS_COUNT(calls); i++)
        calls[i] = (bks_inline){"f", "a", 1, i};
    for (uint32_t depth = BKS_CV_MAX_DEPTH - 1; depth <= BKS_CV_MAX_DEPTH; depth++) {
        const bks_description description = {.lines = &(bks_line){0, "a", 1, depth},
                                             .line_count = 1,
                                             .inlines = calls,
                                             .inline_count = depth};
        bks_dll_files files;
        assert_status(build(&description, 8, &files, NULL),
                      depth < BKS_CV_MAX_DEPTH ? BKS_OK : BKS_ERROR_LIMIT);
        bks_dll_files_deinit(&files);
    }
}

TEST(a_stream_steps_over_the_second_pair_of_free_maps) {
    enum { BLOCK = 4096, SIZE = (BLOCK + 100) * BLOCK };
    bks_writer streams[2] = {0};
    bks_writer file = {0};
    uint32_t *words = bks_write_zeros(&streams[1], SIZE);
    for (uint32_t i = 0; i < SIZE / sizeof *words; i += 256)
        words[i] = i;
    assert_ok(bks_msf_write(streams, 2, &file, NULL));
    assert_int_equal(file.data[(BLOCK + 1) * BLOCK], 0xff);
    assert_int_equal(file.data[BLOCK + file.size / BLOCK / 8 - 1], 0);
    assert_int_equal(file.data[BLOCK + file.size / BLOCK / 8 + 1], 0xff);
    bks_msf msf;
    bks_span bytes;
    assert_ok(bks_msf_init(&msf, bks_writer_span(&file), NULL));
    assert_ok(bks_msf_read(&msf, 1, &bytes, NULL));
    assert_true(bytes.size == SIZE && !memcmp(bytes.data, words, SIZE));
    bks_msf_deinit(&msf);
    file.size--;
    assert_status(bks_msf_init(&msf, bks_writer_span(&file), NULL), BKS_ERROR_TRUNCATED);
    bks_msf_deinit(&msf);
    bks_writer_deinit(&streams[1]);
    bks_writer_deinit(&file);
}

static void add_symbol(bks_pdb_builder *builder, uint32_t kind, const void *fixed, size_t size,
                       const char *name) {
    size_t start = bks_cv_begin_record(&builder->symbols, kind);
    bks_write_bytes(&builder->symbols, fixed, size);
    bks_cv_write_name(&builder->symbols, name);
    assert_true(bks_pdb_end_symbol(builder, start));
}

/* Only Microsoft's tools make these two. */
TEST(separated_code_and_rearranged_images) {
    const bks_pdb_plan plan = {"m", .sections = {{".text", CODE, 0x1000, 0}}, .section_count = 1};
    const bks_cv_procedure whole = {.size = 0x10, .offset = 0x20, .section = 1};
    const bks_cv_separated cold = {{0}, 8, 0, 0x800, 0x20, 1, 1};
    bks_pdb_builder builder = {.plan = &plan};
    bks_writer file = {0};
    add_symbol(&builder, S_GPROC32, &whole, sizeof whole, "split");
    add_symbol(&builder, S_END, NULL, 0, "");
    add_symbol(&builder, S_SEPCODE, &cold, sizeof cold, "");
    add_symbol(&builder, S_END, NULL, 0, "");
    assert_ok(bks_pdb_finish(&builder, &file, NULL));
    bks_pdb *pdb = open_pdb(&file);
    assert_frames(pdb, CODE + 0x807, "|split;;0");
    assert_frames(pdb, CODE + 0x808, "");

    const uint32_t to_source[] = {0x5000, CODE + 0x20, 0x5010, 0};
    const uint32_t from_source[] = {CODE + 0x20, 0x5000};
    pdb->map_to_source = (bks_span){(const uint8_t *)to_source, sizeof to_source};
    pdb->map_from_source = (bks_span){(const uint8_t *)from_source, sizeof from_source};
    const bks_pdb_frame *frames;
    size_t count;
    assert_ok(bks_pdb_find(pdb, 0x500f, &frames, &count, NULL));
    assert_int_equal(frames->start, 0x5000);
    assert_frames(pdb, 0x5010, "");
    assert_frames(pdb, CODE + 0x20, "");
    bks_pdb_close(pdb);
    bks_pdb_builder_deinit(&builder);
    bks_writer_deinit(&file);
}

TEST(plain_microsoft_names_are_undecorated) {
    static const char *const cases[][2] = {{"?run@@YAXXZ", "run"},
                                           {"?run@Task@app@@QEAAXXZ", "app::Task::run"},
                                           {"??0Task@app@@QEAA@XZ", "app::Task::Task"},
                                           {"??1Task@@QEAA@XZ", "Task::~Task"},
                                           {"??$max@H@@YAHHH@Z", NULL},
                                           {"?size@?$vector@H@std@@QEBA_KXZ", NULL},
                                           {"??2@YAPEAX_K@Z", NULL},
                                           {"?@@", NULL},
                                           {"?", NULL},
                                           {"main", NULL}};
    for (size_t i = 0; i < BKS_COUNT(cases); i++) {
        bks_writer text = {0};
        assert_int_equal(bks_undecorate(cases[i][0], &text), cases[i][1] != NULL);
        if (cases[i][1])
            assert_string_equal((const char *)text.data, cases[i][1]);
        bks_writer_deinit(&text);
    }
}

TEST(natvis_needs_the_dll_backing) {
    bks_jit *jit;
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    assert_status(bks_jit_add_natvis(jit, "a.natvis", "x", 1, NULL), BKS_ERROR_UNSUPPORTED);
    bks_jit_destroy(jit);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_of_a_description_reads_back),
        cmocka_unit_test(a_failed_allocation_never_changes_a_file_or_an_answer),
        cmocka_unit_test(long_names_are_cut_and_line_0_is_no_line),
        cmocka_unit_test(calls_that_nest_too_deep_are_refused),
        cmocka_unit_test(a_stream_steps_over_the_second_pair_of_free_maps),
        cmocka_unit_test(separated_code_and_rearranged_images),
        cmocka_unit_test(plain_microsoft_names_are_undecorated),
        cmocka_unit_test(natvis_needs_the_dll_backing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
