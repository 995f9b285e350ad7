/* One module of a PDB: its functions, lines and inlined calls. */
#include "image/pdb/reader.h"

void bks_pdb_module_deinit(bks_pdb_module *module) {
    bks_writer_deinit(&module->procedures);
    bks_writer_deinit(&module->lines);
    bks_map_deinit(&module->inlinees, NULL);
}

static void index_procedures(const bks_pdb *pdb, bks_pdb_module *module) {
    bks_reader reader = bks_reader_over(module->symbols);
    (void)bks_read_u32(&reader); /* the signature */
    bks_cv_record record;
    for (size_t at = reader.position; bks_cv_next_record(&reader, &record); at = reader.position) {
        bks_cv_procedure whole;
        bks_cv_separated part;
        if (bks_cv_is_procedure(record.kind) && bks_span_copy(record.body, 0, &whole, sizeof whole))
            bks_pdb_add_range(pdb, &module->procedures, whole.section,
                              (bks_pdb_range){whole.offset, whole.size, (uint32_t)at, 0});
        else if (record.kind == S_SEPCODE && bks_span_copy(record.body, 0, &part, sizeof part))
            bks_pdb_add_range(pdb, &module->procedures, part.section,
                              (bks_pdb_range){part.offset, part.size, (uint32_t)at, 0});
    }
}

/* Each line is given the rest of its subsection's code, since a search finds the nearest. */
static void index_lines(const bks_pdb *pdb, bks_pdb_module *module, bks_span subsection) {
    bks_reader reader = bks_reader_over(subsection);
    bks_cv_lines header;
    bks_read_bytes(&reader, &header, sizeof header);
    while (bks_reader_left(&reader)) {
        bks_cv_line_block block;
        bks_read_bytes(&reader, &block, sizeof block);
        bks_span lines = bks_read_span(&reader, block.size - sizeof block);
        bks_cv_line line;
        bks_cv_line next;
        for (size_t i = 0;
             i < block.count && bks_span_copy(lines, i * sizeof line, &line, sizeof line); i++) {
            bool is_empty = i + 1 < block.count &&
                            bks_span_copy(lines, (i + 1) * sizeof next, &next, sizeof next) &&
                            next.offset == line.offset;
            if (!is_empty && line.offset < header.size)
                bks_pdb_add_range(pdb, &module->lines, header.section,
                                  (bks_pdb_range){header.offset + line.offset,
                                                  header.size - line.offset,
                                                  line.line & BKS_CV_LINE_MASK, block.file});
        }
    }
}

static bool index_inlinees(bks_pdb_module *module, bks_span subsection) {
    bks_reader reader = bks_reader_over(subsection);
    bool lists_files = bks_read_u32(&reader);
    while (bks_reader_left(&reader)) {
        bks_span entry = bks_read_span(&reader, sizeof(bks_cv_inlinee));
        bks_cv_inlinee inlinee;
        if (bks_span_copy(entry, 0, &inlinee, sizeof inlinee) &&
            !bks_map_put(&module->inlinees, inlinee.function_id,
                         bks_pointer(bks_address(entry.data))))
            return false;
        if (lists_files)
            bks_reader_skip(&reader, bks_read_u32(&reader) * UINT64_C(4));
    }
    return true;
}

static bks_status index_module(bks_pdb *pdb, bks_pdb_module *module, bks_error *error) {
    bks_span bytes;
    BKS_TRY(bks_msf_read(&pdb->msf, module->header.stream, &bytes, error));
    bks_reader reader = bks_reader_over(bytes);
    module->symbols = bks_read_span(&reader, module->header.symbols_size);
    bks_reader_skip(&reader, module->header.old_lines_size);
    bks_reader subsections =
        bks_reader_over(bks_read_span(&reader, module->header.subsections_size));
    if (reader.failed && bytes.size)
        return bks_fail(error, BKS_ERROR_MALFORMED, "the PDB's stream %u is cut short",
                        (unsigned)module->header.stream);
    bks_pdb_module_deinit(module); /* of an attempt that ran out of memory */
    index_procedures(pdb, module);
    bks_cv_record part;
    while (bks_cv_next_subsection(&subsections, &part)) {
        if (part.kind == DEBUG_S_FILECHKSMS)
            module->files = part.body;
        else if (part.kind == DEBUG_S_LINES)
            index_lines(pdb, module, part.body);
        else if (part.kind == DEBUG_S_INLINEELINES && !index_inlinees(module, part.body))
            return bks_fail_no_memory(error);
    }
    BKS_TRY(bks_pdb_sort_ranges(&module->procedures, error));
    BKS_TRY(bks_pdb_sort_ranges(&module->lines, error));
    module->is_indexed = true;
    return BKS_OK;
}

static void set_line(const bks_pdb *pdb, const bks_pdb_module *module, uint32_t file, uint32_t line,
                     bks_pdb_frame *frame) {
    bks_cv_file entry;
    if (!line || line == BKS_CV_LINE_HIDDEN || line == BKS_CV_LINE_STEP_OVER ||
        !bks_span_copy(module->files, file, &entry, sizeof entry))
        return;
    frame->file = bks_span_string(pdb->names, entry.name);
    frame->line = line;
}

static uint32_t signed_operand(uint32_t operand) {
    return operand & 1 ? 0 - (operand >> 1) : operand >> 1;
}

/* Runs an inlined call's line program from the position in *at. If the call holds the code at
 * `wanted`, it returns true and leaves that code's position there. */
static bool run_program(bks_reader *program, uint32_t wanted, bks_cv_inlinee *at) {
    bks_cv_inlinee state = *at;
    uint32_t offset = 0;
    bool holds = false; /* the latest entry starts at or before `wanted`, and has no end yet */
    uint32_t operation;
    while (bks_reader_left(program) && (operation = bks_cv_read_packed(program)) != BA_END) {
        uint32_t operand = bks_cv_read_packed(program);
        uint32_t length = operand;
        if (operation == BA_CHANGE_FILE)
            state.file = operand;
        if (operation == BA_CHANGE_LINE_OFFSET)
            state.line += signed_operand(operand);
        if (operation == BA_CODE_OFFSET)
            offset = operand;
        if (operation == BA_CHANGE_CODE_OFFSET_AND_LINE_OFFSET) {
            state.line += signed_operand(operand >> 4);
            operand &= 0xf;
        }
        bool does_both = operation == BA_CHANGE_CODE_LENGTH_AND_CODE_OFFSET;
        if (does_both || operation == BA_CHANGE_CODE_OFFSET ||
            operation == BA_CHANGE_CODE_OFFSET_AND_LINE_OFFSET) {
            offset += does_both ? bks_cv_read_packed(program) : operand;
            if (holds && wanted < offset)
                return true;
            holds = offset <= wanted;
            *at = state;
        }
        if (does_both || operation == BA_CHANGE_CODE_LENGTH) {
            if (holds && wanted - offset < length)
                return true;
            holds = false;
            offset += does_both ? 0 : length;
        }
    }
    return false;
}

/* Adds a frame if the call holds the code `offset` bytes into its function. */
static bks_status try_site(bks_pdb *pdb, const bks_pdb_module *module, const bks_cv_record *record,
                           uint32_t start, uint32_t offset, bool *holds, bks_error *error) {
    bks_reader program = bks_reader_over(record->body);
    bks_cv_inline_site site;
    bks_read_bytes(&program, &site, sizeof site);
    if (record->kind == S_INLINESITE2)
        (void)bks_read_u32(&program); /* a count of calls */
    bks_cv_inlinee at = {0};
    const void *origin = bks_map_get(&module->inlinees, site.function_id);
    if (origin)
        memcpy(&at, origin, sizeof at);
    if (!(*holds = run_program(&program, offset, &at)))
        return BKS_OK;
    bks_pdb_frame frame = {.start = start, .is_inlined = true};
    if (origin)
        set_line(pdb, module, at.file, at.line, &frame);
    BKS_TRY(bks_pdb_name_function(pdb, site.function_id, &frame, error));
    bks_write_bytes(&pdb->frames, &frame, sizeof frame);
    return BKS_OK;
}

static bks_status find_inlined(bks_pdb *pdb, const bks_pdb_module *module,
                               const bks_pdb_range *function, uint32_t rva, bks_error *error) {
    bks_reader reader = bks_reader_over(module->symbols);
    bks_reader_seek(&reader, function->value);
    bks_cv_record record;
    size_t end = SIZE_MAX;
    for (unsigned depth = 0; depth < BKS_CV_MAX_DEPTH && reader.position < end &&
                             bks_cv_next_record(&reader, &record);) {
        bks_cv_scope scope;
        if (!bks_cv_opens_scope(record.kind) || record.kind == S_BLOCK32 ||
            !bks_span_copy(record.body, 0, &scope, sizeof scope))
            continue;
        bool holds = !depth;
        if (record.kind == S_INLINESITE || record.kind == S_INLINESITE2)
            BKS_TRY(
                try_site(pdb, module, &record, function->rva, rva - function->rva, &holds, error));
        if (holds) {
            end = bks_min(end, scope.end);
            depth++;
        } else {
            bks_reader_seek(&reader, bks_max(reader.position, scope.end));
        }
    }
    return BKS_OK;
}

bks_status bks_pdb_module_find(bks_pdb *pdb, bks_pdb_module *module, uint32_t rva,
                               bks_error *error) {
    if (!module->is_indexed)
        BKS_TRY(index_module(pdb, module, error));
    const bks_pdb_range *code = bks_pdb_find_range(&module->procedures, rva);
    const bks_pdb_range *function = code;
    bks_cv_record record;
    if (!code || !bks_cv_record_at(module->symbols, code->value, &record))
        return BKS_OK;
    bks_cv_separated part;
    uint32_t parent;
    if (record.kind == S_SEPCODE &&
        !(bks_span_copy(record.body, 0, &part, sizeof part) &&
          bks_pdb_rva(pdb, part.parent_section, part.parent_offset, &parent) &&
          (function = bks_pdb_find_range(&module->procedures, parent)) &&
          bks_cv_record_at(module->symbols, function->value, &record)))
        return BKS_OK;

    bks_pdb_frame frame = {.name = bks_span_string(record.body, sizeof(bks_cv_procedure)),
                           .start = function->rva};
    const bks_pdb_range *line = bks_pdb_find_range(&module->lines, rva);
    if (line)
        set_line(pdb, module, line->extra, line->value, &frame);
    bks_write_bytes(&pdb->frames, &frame, sizeof frame);
    return function == code ? find_inlined(pdb, module, function, rva, error) : BKS_OK;
}
