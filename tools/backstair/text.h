/* Showing a target's bytes to people. */
#ifndef BACKSTAIR_TOOL_TEXT_H
#define BACKSTAIR_TOOL_TEXT_H

#include "cli.h"

/* The length of the UTF-8 sequence that starts `text`, or 0 if it is invalid. */
size_t text_decode(const char *text, uint32_t *character);

/* Whether a terminal would act on the character: a control or a change of writing direction. */
bool text_is_control(uint32_t character);

/* Prints each byte of a control character or of invalid UTF-8 as \xNN. Returns the number of
 * characters shown; with a NULL stream it only counts them. */
size_t text_print(FILE *stream, const char *text);

#endif
