/* Writes JSON documents to stdout, one after another. `key` is NULL inside an array. */
#ifndef BACKSTAIR_TOOL_JSON_H
#define BACKSTAIR_TOOL_JSON_H

#include "cli.h"

/* These open and close the outer object, which begins with "schema". */
void json_begin_document(void);
void json_end_document(void);

void json_begin_object(const char *key);
void json_end_object(void);
void json_begin_array(const char *key);
void json_end_array(void);

/* Writes nothing if `value` is NULL. A byte that is not UTF-8 becomes the text \xNN. */
void json_string(const char *key, const char *value);
void json_address(const char *key, uint64_t value); /* "0x..." */
void json_decimal(const char *key, uint64_t value); /* a string, so that no bit is lost */
void json_unsigned(const char *key, uint64_t value);
void json_signed(const char *key, int64_t value);
void json_bool(const char *key, bool value);

#endif
