/* Matches a pattern that backtracks and recurses, in PCRE2's JIT. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>
#include <string.h>

static char text[4000];
static volatile int sink;

__attribute__((noinline)) static void inner(const pcre2_code *code, pcre2_match_data *data) {
    sink = pcre2_jit_match(code, (PCRE2_SPTR)text, sizeof text, 0, 0, data, NULL);
}

__attribute__((noinline)) static void outer(const pcre2_code *code) {
    pcre2_match_data *data = pcre2_match_data_create_from_pattern(code, NULL);
    while (sink != 1234)
        inner(code, data);
}

int main(void) {
    static const char pattern[] = "(?i)\\b(\\w+)\\s+(?:\\((?:[^()]|(?1))*\\)|\\p{L}+)\\s+\\1\\d";
    static const char words[] = "alpha (beta (gamma)) delta epsilon ";
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = words[i % strlen(words)];
    int error;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                     PCRE2_UTF | PCRE2_UCP, &error, &offset, NULL);
    if (!code || pcre2_jit_compile(code, PCRE2_JIT_COMPLETE))
        return 1;
    puts("ready");
    (void)fflush(stdout);
    outer(code);
    return sink;
}
