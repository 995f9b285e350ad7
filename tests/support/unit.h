/* cmocka, with what it needs included first, and helpers for our statuses. */
#ifndef BKS_TESTS_SUPPORT_UNIT_H
#define BKS_TESTS_SUPPORT_UNIT_H

#include <backstair/base.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "support/random.h"

/* clang-format off */
#include <cmocka.h>
/* clang-format on */

#define TEST(name) static void name(void **state __attribute__((unused)))

#define assert_status(call, expected)                                                              \
    assert_string_equal(bks_status_name(call), bks_status_name(expected))
#define assert_ok(call) assert_status(call, BKS_OK)

static inline void assert_mentions(const char *text, const char *part) {
    if (!strstr(text, part))
        fail_msg("\"%s\" does not mention \"%s\"", text, part);
}

#endif
