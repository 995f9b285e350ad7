#include "image/pdb/types.h"

#include "base/map.h"
#include "image/pdb/hash.h"
#include "image/pdb/layout.h"

typedef struct moved_record {
    uint32_t index;
    uint32_t function_type; /* in the object's numbering, if this is a function's ID */
} moved_record;

void bks_pdb_types_deinit(bks_pdb_types *types) {
    bks_writer_deinit(&types->types.records);
    bks_writer_deinit(&types->ids.records);
    bks_writer_deinit(&types->moved);
}

uint32_t bks_pdb_add_type(bks_pdb_type_stream *stream, uint32_t kind, const void *body, size_t size,
                          const char *name) {
    size_t start = bks_cv_begin_record(&stream->records, kind);
    bks_write_bytes(&stream->records, body, size);
    if (name)
        bks_cv_write_name(&stream->records, name);
    bks_cv_end_type(&stream->records, start);
    return BKS_CV_FIRST_INDEX + stream->count++;
}

static moved_record look_up(const bks_pdb_types *types, const uint8_t *place) {
    moved_record moved = {0};
    uint32_t index;
    memcpy(&index, place, sizeof index);
    if (index < BKS_CV_FIRST_INDEX)
        moved.index = index;
    else
        (void)bks_span_copy(bks_writer_span(&types->moved),
                            (index - BKS_CV_FIRST_INDEX) * sizeof moved, &moved, sizeof moved);
    return moved;
}

void bks_pdb_move_index(const bks_pdb_types *types, uint8_t *index) {
    moved_record moved = look_up(types, index);
    memcpy(index, &moved.index, sizeof moved.index);
}

void bks_pdb_move_id_to_type(const bks_pdb_types *types, uint8_t *index) {
    moved_record moved = look_up(types, index);
    memcpy(index, &moved.function_type, sizeof moved.function_type);
    bks_pdb_move_index(types, index);
}

/* A reader over a record that may be changed. */
typedef struct editor {
    const bks_pdb_types *types;
    uint8_t *bytes;
    bks_reader reader;
} editor;

static void move_indexes(editor *e, size_t skip, uint64_t count) {
    bks_reader_skip(&e->reader, skip);
    size_t first = e->reader.position;
    bks_span indexes = bks_read_span(&e->reader, count * sizeof(uint32_t));
    for (size_t i = 0; i < indexes.size; i += sizeof(uint32_t))
        bks_pdb_move_index(e->types, e->bytes + first + i);
}

/* A method that introduces a virtual function also has its offset in the table. */
static void skip_virtual_offset(bks_reader *reader, uint16_t attributes) {
    enum { INTRODUCING = 4, PURE_INTRODUCING = 6 };
    unsigned property = attributes >> 2 & 7;
    if (property == INTRODUCING || property == PURE_INTRODUCING)
        (void)bks_read_u32(reader);
}

static void move_member(editor *e) {
    /* After a member's kind and attributes come indexes, numbers and a name, in this order. */
    static const struct {
        uint16_t kind;
        uint8_t indexes, numbers;
        bool named;
    } shapes[] = {
        {LF_MEMBER, 1, 1, true},    {LF_ENUMERATE, 0, 1, true}, {LF_ONEMETHOD, 1, 0, true},
        {LF_METHOD, 1, 0, true},    {LF_NESTTYPE, 1, 0, true},  {LF_STMEMBER, 1, 0, true},
        {LF_BCLASS, 1, 1, false},   {LF_VBCLASS, 2, 2, false},  {LF_IVBCLASS, 2, 2, false},
        {LF_VFUNCTAB, 1, 0, false}, {LF_INDEX, 1, 0, false}};
    bks_reader *reader = &e->reader;
    uint16_t kind = bks_read_u16(reader);
    uint16_t attributes = bks_read_u16(reader);
    size_t shape = 0;
    while (shape < BKS_COUNT(shapes) && shapes[shape].kind != kind)
        shape++;
    if (shape == BKS_COUNT(shapes)) {
        reader->failed = true;
        return;
    }
    move_indexes(e, 0, shapes[shape].indexes);
    for (unsigned i = 0; i < shapes[shape].numbers; i++)
        bks_cv_skip_number(reader);
    if (kind == LF_ONEMETHOD)
        skip_virtual_offset(reader, attributes);
    if (shapes[shape].named)
        (void)bks_read_string(reader);
    while (bks_reader_left(reader) && e->bytes[reader->position] >= LF_PAD0)
        bks_reader_skip(reader, 1);
}

static void move_pointer(editor *e) {
    enum { TO_DATA_MEMBER = 2, TO_METHOD = 3 };
    move_indexes(e, 0, 1);
    uint32_t mode = bks_read_u32(&e->reader) >> 5 & 7;
    if (mode == TO_DATA_MEMBER || mode == TO_METHOD)
        move_indexes(e, 0, 1);
}

static void move_methods(editor *e) {
    while (bks_reader_left(&e->reader)) {
        uint16_t attributes = bks_read_u16(&e->reader);
        move_indexes(e, sizeof(uint16_t), 1);
        skip_virtual_offset(&e->reader, attributes);
    }
}

/* Renumbers every index in a record. The skipped words hold counts and flags. */
static void move_record(editor *e, uint32_t kind) {
    enum { WORD = 4 };
    switch (kind) {
    case LF_MODIFIER:
    case LF_BITFIELD:
    case LF_STRING_ID:
    case LF_UDT_MOD_SRC_LINE:
        move_indexes(e, 0, 1);
        break;
    case LF_ARRAY:
    case LF_VFTABLE:
    case LF_FUNC_ID:
    case LF_MFUNC_ID:
    case LF_UDT_SRC_LINE:
        move_indexes(e, 0, 2);
        break;
    case LF_PROCEDURE:
    case LF_MFUNCTION:
        move_indexes(e, 0, kind == LF_PROCEDURE ? 1 : 3);
        move_indexes(e, WORD, 1);
        break;
    case LF_ARGLIST:
    case LF_SUBSTR_LIST:
        move_indexes(e, 0, bks_read_u32(&e->reader));
        break;
    case LF_BUILDINFO:
        move_indexes(e, 0, bks_read_u16(&e->reader));
        break;
    case LF_CLASS:
    case LF_STRUCTURE:
    case LF_INTERFACE:
        move_indexes(e, WORD, 3);
        break;
    case LF_UNION:
    case LF_ENUM:
        move_indexes(e, WORD, kind == LF_UNION ? 1 : 2);
        break;
    case LF_POINTER:
        move_pointer(e);
        break;
    case LF_METHODLIST:
        move_methods(e);
        break;
    case LF_FIELDLIST:
        while (bks_reader_left(&e->reader))
            move_member(e);
        break;
    default:
        break;
    }
}

static bool is_id(uint32_t kind) { return kind >= LF_FUNC_ID && kind <= LF_UDT_MOD_SRC_LINE; }

static bks_status number_records(bks_pdb_types *types, bks_span records, bks_error *error) {
    uint32_t next[] = {BKS_CV_FIRST_INDEX + types->types.count,
                       BKS_CV_FIRST_INDEX + types->ids.count};
    bks_reader reader = bks_reader_over(records);
    bks_cv_record record;
    while (bks_cv_next_record(&reader, &record)) {
        if (record.kind == LF_TYPESERVER2 || record.kind == LF_PRECOMP)
            return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                            "the object's types are in another file (/Zi or /Yu); use /Z7");
        if (record.body.size > UINT16_MAX - 2 * BKS_CV_PREFIX_SIZE)
            reader.failed = true; /* its length would overflow once it is padded */
        bks_cv_function_id id = {0};
        if (record.kind == LF_FUNC_ID || record.kind == LF_MFUNC_ID)
            (void)bks_span_copy(record.body, 0, &id, sizeof id);
        const moved_record moved = {next[is_id(record.kind)]++, id.type};
        bks_write_bytes(&types->moved, &moved, sizeof moved);
    }
    if (reader.failed)
        return bks_fail_at(error, BKS_ERROR_MALFORMED, reader.position, "broken CodeView type");
    return types->moved.failed ? bks_fail_no_memory(error) : BKS_OK;
}

bks_status bks_pdb_import_types(bks_pdb_types *types, bks_span records, bks_error *error) {
    BKS_TRY(number_records(types, records, error));
    bks_reader reader = bks_reader_over(records);
    bks_cv_record record;
    while (bks_cv_next_record(&reader, &record)) {
        bks_pdb_type_stream *stream = is_id(record.kind) ? &types->ids : &types->types;
        size_t body = stream->records.size + BKS_CV_PREFIX_SIZE;
        (void)bks_pdb_add_type(stream, record.kind, record.body.data, record.body.size, NULL);
        if (stream->records.failed)
            return bks_fail_no_memory(error);
        uint8_t *copy = stream->records.data + body;
        editor e = {types, copy, bks_reader_over((bks_span){copy, record.body.size})};
        move_record(&e, record.kind);
        if (e.reader.failed)
            return bks_fail_at(error, BKS_ERROR_MALFORMED, reader.position - record.body.size,
                               "broken CodeView type of kind 0x%" PRIx32, record.kind);
    }
    return BKS_OK;
}

static bool is_anonymous(const char *name) {
    const char *last = strrchr(name, ':');
    last = last ? last + 1 : name;
    return !strcmp(last, "<unnamed-tag>") || !strcmp(last, "__unnamed");
}

/* A definition hashes by name, which is how a debugger finds it from a forward reference. */
static uint32_t hash_of(const bks_cv_record *record, bks_span whole) {
    bks_cv_tag tag;
    if (bks_cv_read_tag(record, &tag) && !tag.is_forward &&
        !(tag.unique_name && is_anonymous(tag.name))) {
        if (!tag.is_scoped)
            return bks_pdb_hash_string(tag.name);
        if (tag.unique_name)
            return bks_pdb_hash_string(tag.unique_name);
    }
    if (record->kind == LF_UDT_SRC_LINE || record->kind == LF_UDT_MOD_SRC_LINE)
        return bks_pdb_hash(record->body.data, bks_min(record->body.size, sizeof(uint32_t)));
    return bks_crc32(0, whole.data, whole.size);
}

void bks_pdb_write_types(const bks_pdb_type_stream *stream, uint16_t hash_stream, bks_writer *out,
                         bks_writer *hashes) {
    enum { BUCKETS = 0x3ffff, SEEK_INTERVAL = 8192 };
    bks_writer seeks = {0};
    bks_reader reader = bks_reader_over(bks_writer_span(&stream->records));
    bks_cv_record record;
    uint32_t index = BKS_CV_FIRST_INDEX;
    for (size_t at = 0; bks_cv_next_record(&reader, &record); at = reader.position, index++) {
        const bks_span whole = {reader.span.data + at, reader.position - at};
        bks_write_u32(hashes, hash_of(&record, whole) % BUCKETS);
        if (!at || at / SEEK_INTERVAL != reader.position / SEEK_INTERVAL) {
            bks_write_u32(&seeks, index);
            bks_write_u32(&seeks, (uint32_t)at);
        }
    }
    uint32_t hashes_size = (uint32_t)hashes->size;
    const bks_pdb_types_header header = {.version = BKS_PDB_TYPES_VERSION,
                                         .header_size = sizeof header,
                                         .first_index = BKS_CV_FIRST_INDEX,
                                         .end_index = index,
                                         .records_size = (uint32_t)stream->records.size,
                                         .hash_stream = hash_stream,
                                         .auxiliary_stream = BKS_PDB_NO_STREAM,
                                         .key_size = sizeof(uint32_t),
                                         .bucket_count = BUCKETS,
                                         .hashes = {0, hashes_size},
                                         .seek_table = {hashes_size, (uint32_t)seeks.size},
                                         .adjustments = {hashes_size, 0}};
    bks_write_part(hashes, &seeks);
    bks_write_bytes(out, &header, sizeof header);
    bks_write_part(out, &stream->records);
    bks_writer_deinit(&seeks);
}
