#include "json.h"

#include <string.h>

#include "text.h"

enum { SCHEMA = 1 };

static size_t depth;
static bool follows_value;
/* A trace has many small values, and stdio's cost for each would exceed that of the walk. */
static char pending[4096];
static size_t pending_size;

static void flush(void) {
    fwrite(pending, 1, pending_size, stdout);
    pending_size = 0;
    cli_check_output();
}

static void put(const char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) {
        if (pending_size == sizeof pending)
            flush();
        pending[pending_size++] = bytes[i];
    }
}

static void put_text(const char *text) { put(text, strlen(text)); }

static void put_number(uint64_t value, unsigned base) {
    char digits[20];
    size_t first = sizeof digits;
    do {
        digits[--first] = "0123456789abcdef"[value % base];
        value /= base;
    } while (value);
    put(digits + first, sizeof digits - first);
}

static void put_quoted(const char *text) {
    put_text("\"");
    const char *plain = text;
    while (*text) {
        uint32_t character = (uint8_t)*text;
        size_t length = character < 0x80 ? 1 : text_decode(text, &character);
        bool is_syntax = character == '"' || character == '\\';
        if (length && !is_syntax && !text_is_control(character)) {
            text += length;
            continue;
        }
        char escape[16];
        if (!length)
            snprintf(escape, sizeof escape, "\\\\x%02x", (unsigned char)*text);
        else if (is_syntax)
            snprintf(escape, sizeof escape, "\\%c", *text);
        else
            snprintf(escape, sizeof escape, "\\u%04" PRIx32, character);
        put(plain, (size_t)(text - plain));
        put_text(escape);
        plain = text += length ? length : 1;
    }
    put(plain, (size_t)(text - plain));
    put_text("\"");
}

/* The outer object's members, and objects within arrays, each start a line. */
static void begin_value(const char *key, bool starts_line) {
    if (follows_value)
        put_text(",");
    if (starts_line || (depth == 1 && follows_value)) {
        put_text("\n");
        for (size_t i = 0; i < depth; i++)
            put_text(" ");
    } else if (follows_value) {
        put_text(" ");
    }
    if (key) {
        put_quoted(key);
        put_text(": ");
    }
    follows_value = true;
}

static void open_bracket(const char *key, bool starts_line, const char *bracket) {
    begin_value(key, starts_line);
    put_text(bracket);
    depth++;
    follows_value = false;
}

static void close_bracket(const char *bracket) {
    put_text(bracket);
    depth--;
    follows_value = true;
}

void json_begin_document(void) {
    open_bracket(NULL, false, "{");
    json_unsigned("schema", SCHEMA);
}

void json_end_document(void) {
    close_bracket("}\n");
    follows_value = false;
    flush();
}

void json_begin_object(const char *key) { open_bracket(key, !key, "{"); }
void json_end_object(void) { close_bracket("}"); }
void json_begin_array(const char *key) { open_bracket(key, false, "["); }
void json_end_array(void) { close_bracket("]"); }

void json_string(const char *key, const char *value) {
    if (!value)
        return;
    begin_value(key, false);
    put_quoted(value);
}

void json_address(const char *key, uint64_t value) {
    begin_value(key, false);
    put_text("\"0x");
    put_number(value, 16);
    put_text("\"");
}

void json_decimal(const char *key, uint64_t value) {
    begin_value(key, false);
    put_text("\"");
    put_number(value, 10);
    put_text("\"");
}

void json_unsigned(const char *key, uint64_t value) {
    begin_value(key, false);
    put_number(value, 10);
}

void json_signed(const char *key, int64_t value) {
    begin_value(key, false);
    put_text(value < 0 ? "-" : "");
    put_number(value < 0 ? 0 - (uint64_t)value : (uint64_t)value, 10);
}

void json_bool(const char *key, bool value) {
    begin_value(key, false);
    put_text(value ? "true" : "false");
}
