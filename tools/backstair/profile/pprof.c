/* pprof's profile.proto, in gzip. IDs start at 1, and a string is its index in a table. */
#include "profile/output.h"
#include "trace.h"

enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE = 2,
    PROFILE_MAPPING = 3,
    PROFILE_LOCATION = 4,
    PROFILE_FUNCTION = 5,
    PROFILE_STRING = 6,
    PROFILE_PERIOD_TYPE = 11,
    PROFILE_PERIOD = 12,
    PROFILE_COMMENT = 13
};
enum { ID = 1, TYPE_NAME = 1, TYPE_UNIT = 2 };
enum { SAMPLE_LOCATIONS = 1, SAMPLE_VALUES = 2, SAMPLE_LABEL = 3, LABEL_KEY = 1, LABEL_TEXT = 2 };
enum { MAPPING_LIMIT = 3, MAPPING_FILE = 5, MAPPING_HAS_FUNCTIONS = 7, MAPPING_HAS_INLINES = 10 };
enum { LOCATION_MAPPING = 2, LOCATION_ADDRESS = 3, LOCATION_LINE = 4 };
enum { LINE_FUNCTION = 1, LINE_NUMBER = 2, FUNCTION_NAME = 2, FUNCTION_FILE = 4 };

typedef struct encoder {
    tally *t;
    bks_writer out;
    bks_writer message, part; /* one in the profile, and one in that */
    bks_map functions, mappings, locations;
} encoder;

static void put_number(bks_writer *to, unsigned field, uint64_t value) {
    bks_write_uleb(to, field << 3);
    bks_write_uleb(to, value);
}

static void put_length(bks_writer *to, unsigned field, size_t size) {
    enum { LENGTH_DELIMITED = 2 };
    bks_write_uleb(to, field << 3 | LENGTH_DELIMITED);
    bks_write_uleb(to, size);
}

/* Empties `from`. */
static void put_message(bks_writer *to, unsigned field, bks_writer *from) {
    put_length(to, field, from->size);
    bks_write_part(to, from);
    from->size = 0;
}

/* Returns whether the key is new. */
static bool number(bks_map *known, uint64_t key, uint64_t *id) {
    *id = bks_address(bks_map_get(known, key));
    if (*id)
        return false;
    *id = known->count + 1;
    tally_put(known, key, bks_pointer(*id));
    return true;
}

static uint64_t function_of(encoder *e, const source_line *line) {
    uint64_t id;
    if (!number(&e->functions, (uint64_t)line->function->id << 32 | line->file->id, &id))
        return id;
    put_number(&e->part, ID, id);
    put_number(&e->part, FUNCTION_NAME, line->function->id);
    put_number(&e->part, FUNCTION_FILE, line->file->id);
    put_message(&e->out, PROFILE_FUNCTION, &e->part);
    return id;
}

/* Each says that it has all its names, so that pprof does not look for the file. */
static uint64_t mapping_of(encoder *e, const location *f) {
    const atom *name = f->kind == FRAME_JIT ? tally_text(e->t, "[jit]") : f->module;
    uint64_t id;
    if (!number(&e->mappings, name->id, &id))
        return id;
    put_number(&e->part, ID, id);
    put_number(&e->part, MAPPING_LIMIT, UINT64_MAX);
    put_number(&e->part, MAPPING_FILE, name->id);
    for (unsigned field = MAPPING_HAS_FUNCTIONS; field <= MAPPING_HAS_INLINES; field++)
        put_number(&e->part, field, true);
    put_message(&e->out, PROFILE_MAPPING, &e->part);
    return id;
}

static uint64_t location_of(encoder *e, const location *f) {
    uint64_t id;
    if (!number(&e->locations, f->id, &id))
        return id;
    put_number(&e->message, ID, id);
    put_number(&e->message, LOCATION_MAPPING, mapping_of(e, f));
    put_number(&e->message, LOCATION_ADDRESS, f->address);
    for (const source_line *line = f->lines; line < f->lines + f->line_count; line++) {
        put_number(&e->part, LINE_FUNCTION, function_of(e, line));
        put_number(&e->part, LINE_NUMBER, line->number);
        put_message(&e->message, LOCATION_LINE, &e->part);
    }
    put_message(&e->out, PROFILE_LOCATION, &e->message);
    return id;
}

static void put_label(encoder *e, const char *key, const atom *value) {
    put_number(&e->part, LABEL_KEY, tally_text(e->t, key)->id);
    put_number(&e->part, LABEL_TEXT, value->id);
    put_message(&e->message, SAMPLE_LABEL, &e->part);
}

static const char *quality_of(const stack *s) {
    if (s->is_cut)
        return "cut";
    return s->sure < s->depth ? "guessed" : "whole";
}

static void put_sample(encoder *e, const stack *s, bks_writer *ids) {
    tally_list_frames(e->t, s, false, ids);
    for (size_t i = BKS_ITEM_COUNT(*ids, uint32_t); i-- > 0;) {
        uint32_t *id = &BKS_ITEMS(*ids, uint32_t)[i];
        *id = (uint32_t)location_of(e, tally_frame(e->t, *id));
    }
    BKS_FOR_EACH (uint32_t, id, *ids)
        bks_write_uleb(&e->part, *id);
    put_message(&e->message, SAMPLE_LOCATIONS, &e->part);
    put_number(&e->message, SAMPLE_VALUES, s->samples);
    put_number(&e->message, SAMPLE_VALUES, s->weight);
    put_label(e, "stack", tally_text(e->t, quality_of(s)));
    if (s->thread)
        put_label(e, "thread", s->thread->lines->function);
    put_message(&e->out, PROFILE_SAMPLE, &e->message);
}

static bool is_in_program(const location *f) {
    const char *name = trace_module_label(&(bks_symbol){.module = f->module->chars});
    const char *ending = strrchr(name, '.');
    if (f->kind != FRAME_NATIVE || !*name || *name == '[' || strstr(name, ".so."))
        return false;
    return !ending || (strcmp(ending, ".so") != 0 && strcmp(ending, ".dll") != 0);
}

/* pprof takes the first mapping for the program's. A stack's root does not tell which that is,
 * since stacks also begin in the loader and in libc. So take it from the commonest stack that has
 * a frame outside the libraries. */
static void put_program(encoder *e) {
    const location *program = NULL;
    uint64_t most = 0;
    BKS_FOR_EACH (stack *, s, e->t->stacks) {
        for (uint32_t i = (*s)->depth; i-- > 0 && (*s)->samples > most;) {
            const location *f = tally_frame(e->t, (*s)->frames[i]);
            if (is_in_program(f)) {
                program = f;
                most = (*s)->samples;
            }
        }
    }
    if (program)
        (void)mapping_of(e, program);
}

static void put_type(encoder *e, unsigned field, const char *name, const char *unit) {
    put_number(&e->message, TYPE_NAME, tally_text(e->t, name)->id);
    put_number(&e->message, TYPE_UNIT, tally_text(e->t, unit)->id);
    put_message(&e->out, field, &e->message);
}

static void put_types(encoder *e) {
    const char *name = "events", *unit = "count";
    if (e->t->weighs_time) {
        name = e->t->has_waits ? "wall" : "cpu";
        unit = "nanoseconds";
    }
    uint64_t samples = 0, weight = 0;
    BKS_FOR_EACH (stack *, s, e->t->stacks) {
        samples += (*s)->samples;
        weight += (*s)->weight;
    }
    put_type(e, PROFILE_SAMPLE_TYPE, "samples", "count");
    put_type(e, PROFILE_SAMPLE_TYPE, name, unit);
    put_type(e, PROFILE_PERIOD_TYPE, name, unit);
    put_number(&e->out, PROFILE_PERIOD, samples ? weight / samples : 0);
}

/* Its blocks are stored as they are, so that no host needs zlib. */
static void write_gzip(bks_span plain, FILE *out) {
    static const uint8_t header[] = {0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff};
    (void)fwrite(header, 1, sizeof header, out);
    for (size_t at = 0, size; at < plain.size; at += size) {
        size = bks_min(plain.size - at, UINT16_MAX);
        const uint16_t lengths[] = {(uint16_t)size, (uint16_t)~size};
        (void)fputc(at + size == plain.size, out);
        (void)fwrite(lengths, 1, sizeof lengths, out);
        (void)fwrite(plain.data + at, 1, size, out);
    }
    const uint32_t trailer[] = {~bks_crc32(UINT32_MAX, plain.data, plain.size),
                                (uint32_t)plain.size};
    (void)fwrite(trailer, 1, sizeof trailer, out);
}

void pprof_write(tally *t, const caption *about, FILE *out) {
    encoder e = {.t = t};
    bks_writer ids = {0};
    put_types(&e);
    put_program(&e);
    BKS_FOR_EACH (stack *, s, t->stacks)
        put_sample(&e, *s, &ids);
    put_number(&e.out, PROFILE_COMMENT, about->subject->id);
    put_number(&e.out, PROFILE_COMMENT, tally_text(t, about->summary)->id);
    BKS_FOR_EACH (const atom *, item, t->texts) {
        put_length(&e.out, PROFILE_STRING, (*item)->length);
        bks_write_bytes(&e.out, (*item)->chars, (*item)->length);
    }
    (void)cli_allocated(e.out.failed ? NULL : &e);
    write_gzip(bks_writer_span(&e.out), out);
    bks_writer_deinit(&ids);
    bks_writer_deinit(&e.out);
    bks_writer_deinit(&e.message);
    bks_writer_deinit(&e.part);
    bks_map_deinit(&e.functions, NULL);
    bks_map_deinit(&e.mappings, NULL);
    bks_map_deinit(&e.locations, NULL);
}
