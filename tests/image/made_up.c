#include "image/made_up.h"

#include "support/random.h"

static const char *const files[] = {"C:\\src\\main.toy", "C:\\src\\lib.toy", "D:\\x.toy"};
static const char *const callees[] = {"map", "fold", "square", "abs"};

/* Mostly small, but far enough apart at times to need each width of a packed number. */
static uint32_t random_line(uint64_t *seed) {
    return 1 + (uint32_t)random_below(seed, random_below(seed, 4) ? 40 : 60000);
}

/* With an odd seed, an inlined call's lines may come from any file. */
static const char *file_of(uint32_t call, bool mixes_files, uint64_t *seed) {
    return files[(call && !mixes_files ? call : random_next(seed)) % BKS_COUNT(files)];
}

static void add_lines(made_up *self, bool mixes_files, uint64_t *seed) {
    for (uint32_t offset = 0; offset < self->code_size;) {
        uint32_t call = random_below(seed, 2) ? 0 : 1 + (uint32_t)random_below(seed, MADE_UP_CALLS);
        const bks_line line = {offset, file_of(call, mixes_files, seed), random_line(seed), call};
        bks_write_bytes(&self->lines, &line, sizeof line);
        offset += (uint32_t)random_below(seed, random_below(seed, 16) ? 12 : 200);
    }
}

void made_up_init(made_up *self, uint64_t seed, size_t function_count) {
    *self = (made_up){0};
    bool mixes_files = seed % 2;
    char *name = bks_write_zeros(&self->names, function_count * MADE_UP_NAME_SIZE);
    for (size_t i = 0; i < function_count; i++, name += MADE_UP_NAME_SIZE) {
        (void)snprintf(name, MADE_UP_NAME_SIZE, "f%zu", i);
        const bks_function function = {name, self->code_size,
                                       1 + (uint32_t)random_below(&seed, 160), NULL};
        bks_write_bytes(&self->functions, &function, sizeof function);
        self->code_size += function.size;
    }
    for (uint32_t i = 0; i < MADE_UP_CALLS; i++) {
        uint32_t parent = (uint32_t)random_below(&seed, i + 1);
        self->calls[i] =
            (bks_inline){callees[i % BKS_COUNT(callees)], file_of(parent, mixes_files, &seed),
                         random_line(&seed), parent};
    }
    add_lines(self, mixes_files, &seed);
    self->description = (bks_description){.size = sizeof self->description,
                                          .functions = (const bks_function *)self->functions.data,
                                          .function_count = function_count,
                                          .lines = (const bks_line *)self->lines.data,
                                          .line_count = self->lines.size / sizeof(bks_line),
                                          .inlines = self->calls,
                                          .inline_count = MADE_UP_CALLS};
}

void made_up_deinit(made_up *self) {
    bks_writer_deinit(&self->names);
    bks_writer_deinit(&self->functions);
    bks_writer_deinit(&self->lines);
}

static void add_frame(char *text, const char *scope, const char *name, const char *file,
                      uint32_t line) {
    size_t used = strlen(text);
    (void)snprintf(text + used, MADE_UP_TEXT_SIZE - used, "|%s%s%s;%s;%" PRIu32, scope ? scope : "",
                   scope ? "::" : "", name ? name : "", file ? file : "", line);
}

void made_up_frames(const made_up *self, uint32_t offset, char *text) {
    const bks_description *d = &self->description;
    const bks_function *function = d->functions;
    while (offset >= function->offset + function->size)
        function++;
    const bks_line *line = d->lines;
    while (line + 1 < d->lines + d->line_count && line[1].offset <= offset)
        line++;
    bks_inline at = {NULL, line->file, line->line, line->inlined};
    for (*text = 0; at.parent; at = d->inlines[at.parent - 1])
        add_frame(text, NULL, d->inlines[at.parent - 1].name, at.call_file, at.call_line);
    add_frame(text, NULL, function->name, at.call_file, at.call_line);
}

void pdb_frames(bks_pdb *pdb, uint32_t rva, char *text) {
    const bks_pdb_frame *frames;
    size_t count;
    *text = 0;
    if (bks_pdb_find(pdb, rva, &frames, &count, NULL) != BKS_OK)
        return;
    for (size_t i = 0; i < count; i++)
        add_frame(text, frames[i].scope, frames[i].name, frames[i].file, frames[i].line);
}
