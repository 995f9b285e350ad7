#include "format/perf/perf.h"

static bool is_blank(uint8_t byte) { return byte == ' ' || byte == '\t' || byte == '\r'; }

static void drop(bks_span *text, size_t count) {
    text->data += count;
    text->size -= count;
}

static void trim(bks_span *text) {
    while (text->size && is_blank(text->data[0]))
        drop(text, 1);
    while (text->size && is_blank(text->data[text->size - 1]))
        text->size--;
}

static int digit_value(uint8_t byte) {
    if (byte >= '0' && byte <= '9')
        return byte - '0';
    byte |= 'a' - 'A';
    return byte >= 'a' && byte <= 'f' ? byte - 'a' + 10 : -1;
}

/* Takes a hexadecimal number and the blanks that must follow it. */
static bool take_number(bks_span *text, uint64_t *value) {
    if (text->size > 2 && text->data[0] == '0' && (text->data[1] == 'x' || text->data[1] == 'X'))
        drop(text, 2);
    size_t length = 0;
    *value = 0;
    for (int digit; length < text->size && (digit = digit_value(text->data[length])) >= 0;
         length++) {
        if (*value >> 60)
            return false;
        *value = *value << 4 | (unsigned)digit;
    }
    if (!length || length == text->size || !is_blank(text->data[length]))
        return false;
    drop(text, length);
    trim(text);
    return true;
}

static bool parse_line(bks_span line, bks_perf_code *code) {
    bool is_valid = take_number(&line, &code->start) && take_number(&line, &code->size);
    code->name = line;
    return is_valid;
}

static bks_span unfinished_line(bks_span file) {
    size_t start = file.size;
    while (start && file.data[start - 1] != '\n')
        start--;
    bks_span line = {0};
    (void)bks_span_slice(file, start, file.size - start, &line);
    trim(&line);
    return line;
}

static bool take_line(bks_span *file, bks_span *line) {
    const uint8_t *end = file->size ? memchr(file->data, '\n', file->size) : NULL;
    if (!end)
        return false;
    *line = (bks_span){file->data, (size_t)(end - file->data)};
    drop(file, line->size + 1);
    trim(line);
    return true;
}

bks_status bks_perf_map_read(bks_span file, bks_perf_visitor visit, void *context,
                             bks_error *error) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (bks_span_starts_with(file, byte_order_mark))
        drop(&file, strlen(byte_order_mark));
    bks_perf_code last = {.is_unfinished = true};
    if (parse_line(unfinished_line(file), &last))
        BKS_TRY(visit(context, &last));
    size_t bad_count = 0, first_bad = 0;
    bks_span line;
    for (size_t number = 1; take_line(&file, &line); number++) {
        bks_perf_code code = {0};
        if (!line.size || line.data[0] == '#')
            continue;
        if (parse_line(line, &code))
            BKS_TRY(visit(context, &code));
        else if (!bad_count++)
            first_bad = number;
    }
    if (bad_count)
        return bks_fail(error, BKS_ERROR_MALFORMED,
                        "line %zu is not \"START SIZE NAME\"; skipped %zu such", first_bad,
                        bad_count);
    return BKS_OK;
}
