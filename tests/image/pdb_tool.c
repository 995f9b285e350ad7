/* Puts the writers and the reader where pytest can reach them, on any host.
 *
 *   pdb_tool link FOLDER OBJECT [NAME TEXT]...   writes jit.dll and jit.pdb, with attachments
 *   pdb_tool placed FOLDER OBJECT                the same for one byte that another loader placed
 *   pdb_tool describe FOLDER SEED FUNCTIONS      the same for made-up lines, and prints the truth
 *   pdb_tool find PDB RVA...                     prints the frames at each
 *   pdb_tool mutate OBJECT PDB                   damages both, and counts the refusals */
#include <stdlib.h>

#include "dll/offline.h"
#include "image/made_up.h"
#include "image/pdb/pdb.h"
#include "os/file.h"
#include "support/random.h"

static void print_diagnostic(void *context, const char *message) {
    (void)context;
    puts(message);
}

static void link_object(const char *folder, const char *path, char **texts) {
    enum { MOST = 64 };
    bks_link input = {0};
    offline image;
    bks_pdb_attachment attachments[MOST];
    offline_link(&image, path, &input);
    offline_describe(&image, &input.part.description);
    image.options.diagnostic = print_diagnostic;
    image.request.attachments = attachments;
    for (size_t *count = &image.request.attachment_count; *count < MOST && *texts; texts += 2)
        attachments[(*count)++] =
            (bks_pdb_attachment){texts[0], {(const uint8_t *)texts[1], strlen(texts[1])}};
    offline_write(&image, folder);
    offline_deinit(&image);
    bks_link_deinit(&input);
}

static void take_placed(const char *folder, const char *path) {
    bks_error error;
    bks_span file;
    offline image;
    must(bks_os_map_file(path, &file, &error), &error);
    const bks_description description = {.size = sizeof description,
                                         .object = {.data = file.data, .size = file.size}};
    offline_reserve(&image, &(bks_layout){.code_size = 1});
    offline_describe(&image, &description);
    image.options.diagnostic = print_diagnostic;
    offline_write(&image, folder);
    offline_deinit(&image);
    bks_os_unmap_file(file);
}

static void describe(const char *folder, uint64_t seed, size_t functions) {
    made_up program;
    offline image;
    made_up_init(&program, seed, functions);
    offline_reserve(&image, &(bks_layout){.code_size = program.code_size});
    offline_describe(&image, &program.description);
    offline_write(&image, folder);
    for (uint32_t offset = 0; offset < program.code_size; offset++) {
        char text[MADE_UP_TEXT_SIZE];
        made_up_frames(&program, offset, text);
        printf("%" PRIx32 "%s\n", image.request.layout.alignment + offset, text);
    }
    offline_deinit(&image);
    made_up_deinit(&program);
}

static void find(const char *path, char **addresses) {
    bks_error error;
    bks_span file;
    bks_pdb *pdb;
    must(bks_os_map_file(path, &file, &error), &error);
    must(bks_pdb_open(file, &pdb, &error), &error);
    for (; *addresses; addresses++) {
        char text[MADE_UP_TEXT_SIZE];
        pdb_frames(pdb, (uint32_t)strtoul(*addresses, NULL, 16), text);
        printf("%s%s\n", *addresses, text);
    }
    bks_pdb_close(pdb);
    bks_os_unmap_file(file);
}

/* Changes a few words that are in use, to values that tend to be lengths or indexes. */
static void damage(uint8_t *bytes, size_t size, uint64_t *seed) {
    static const uint32_t values[] = {0, 1, 4, 0xff, 0x1001, 0xffff, 0x7fffffff, 0xffffffff};
    for (uint64_t left = 1 + random_below(seed, 4); left;) {
        size_t at = random_below(seed, size - sizeof *values);
        uint32_t value = random_below(seed, 2) ? values[random_below(seed, BKS_COUNT(values))]
                                               : (uint32_t)random_next(seed);
        if (bytes[at] && bytes[at] != 0xff) {
            memcpy(bytes + at, &value, (size_t)1 << random_below(seed, 3));
            left--;
        }
    }
}

static bool read_everywhere(bks_span file) {
    bks_pdb *pdb;
    char text[MADE_UP_TEXT_SIZE];
    if (bks_pdb_open(file, &pdb, NULL) != BKS_OK)
        return false;
    for (uint32_t rva = 0x1000; rva < 0x1400; rva += 29)
        pdb_frames(pdb, rva, text);
    bks_pdb_close(pdb);
    return true;
}

static void count_diagnostic(void *context, const char *message) {
    (void)message;
    ++*(int *)context;
}

static void mutate(const char *object_path, const char *pdb_path) {
    enum { ROUNDS = 1500 };
    bks_error error;
    bks_span pdb;
    bks_link input = {0};
    offline image;
    int refused_objects = 0;
    int refused_pdbs = 0;
    uint64_t seed = 1;
    must(bks_os_map_file(pdb_path, &pdb, &error), &error);
    offline_link(&image, object_path, &input);
    image.options =
        (bks_jit_options){.diagnostic = count_diagnostic, .diagnostic_context = &refused_objects};
    const bks_bytes sound = input.part.description.object;
    for (int round = 0; round < ROUNDS; round++) {
        uint8_t *copy = memcpy(malloc(sound.size), sound.data, sound.size);
        damage(copy, sound.size, &seed);
        input.part.description.object.data = copy;
        offline_describe(&image, &input.part.description);
        free(copy);
        bks_dll_files files = {0};
        /* Whatever the object held, a PDB that we write must open. */
        if (bks_dll_build(&image.request, &files, NULL) == BKS_OK &&
            !read_everywhere(bks_writer_span(&files.pdb)))
            abort();
        bks_dll_files_deinit(&files);
        copy = memcpy(malloc(pdb.size), pdb.data, pdb.size);
        damage(copy, pdb.size, &seed);
        refused_pdbs += !read_everywhere((bks_span){copy, pdb.size});
        free(copy);
    }
    printf("%d %d %d\n", refused_objects, refused_pdbs, ROUNDS);
    offline_deinit(&image);
    bks_link_deinit(&input);
    bks_os_unmap_file(pdb);
}

int main(int argc, char **argv) {
    if (argc >= 4 && argc % 2 == 0 && !strcmp(argv[1], "link"))
        link_object(argv[2], argv[3], argv + 4);
    else if (argc == 4 && !strcmp(argv[1], "placed"))
        take_placed(argv[2], argv[3]);
    else if (argc == 5 && !strcmp(argv[1], "describe"))
        describe(argv[2], strtoull(argv[3], NULL, 0), strtoull(argv[4], NULL, 0));
    else if (argc >= 3 && !strcmp(argv[1], "find"))
        find(argv[2], argv + 3);
    else if (argc == 4 && !strcmp(argv[1], "mutate"))
        mutate(argv[2], argv[3]);
    else
        return 2;
    return 0;
}
