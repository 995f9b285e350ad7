/* What every fuzz target uses. A target's opening comment lists its parser's files, as globs after
 * "Covers:", for scripts/fuzz to report on. */
#ifndef BKS_FUZZ_SUPPORT_FUZZ_H
#define BKS_FUZZ_SUPPORT_FUZZ_H

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/reader.h"
#include "base/writer.h"

/* The target defines this. */
void fuzz_one(bks_span input);

/* The target defines this, or has a script fuzz/seeds/NAME.py, or both. It calls fuzz_add_seed().
 */
void fuzz_make_seeds(void);
void fuzz_add_seed(bks_span seed);

_Noreturn void fuzz_fail(const char *file, int line, const char *claim);
#define FUZZ_CHECK(claim) ((claim) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #claim))

/* A failure must have filled in the error, with the same status and a message. */
void fuzz_check_error(bks_status status, const bks_error *error);

/* Has the sanitizer check that all these bytes may be read. */
void fuzz_touch(const void *data, size_t size);
/* Accepts NULL. */
void fuzz_touch_text(const char *text);

/* Whether `part` is empty or lies within `whole`. */
bool fuzz_is_within(bks_span part, bks_span whole);

/* A copy in a block of its own, so that a read past either end is seen. It is writable, and lasts
 * until fuzz_one() returns. */
bks_span fuzz_copy(bks_span bytes);

/* Cuts `*rest` at the first FUZZ_SEPARATOR, and gives a fuzz_copy() of what came before. Unlike a
 * length, a separator survives insertions and deletions. */
#define FUZZ_SEPARATOR "-=CUT=-\n"
bks_span fuzz_next_part(bks_span *rest);

/* Fills `out` from the front of `*rest`, and with zeros once that runs out. */
void fuzz_take(bks_span *rest, void *out, size_t size);

/* The path of a file in memory that holds these bytes until fuzz_one() returns. The sanitizer does
 * not see a read just past the end of a mapped file, so prefer to hand a parser the bytes. */
const char *fuzz_file(bks_span bytes);

#endif
