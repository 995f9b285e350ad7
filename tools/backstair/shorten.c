#include "shorten.h"

#include <ctype.h>
#include <string.h>

#include "cli.h"

/* The length of an operator's name or an arrow at `at`, whose brackets pair with nothing; or 0. */
static size_t operator_at(const char *at) {
    static const char word[] = "operator";
    static const char *const signs[] = {"()", "<=>", "<<=", ">>=", "->*", "<<",
                                        ">>", "<=",  ">=",  "->",  "<",   ">"};
    if (strncmp(at, word, strlen(word)) != 0)
        return strncmp(at, "->", 2) == 0 ? 2 : 0;
    for (size_t i = 0; i < BKS_COUNT(signs); i++)
        if (strncmp(at + strlen(word), signs[i], strlen(signs[i])) == 0)
            return strlen(word) + strlen(signs[i]);
    return 0;
}

/* Past the bracket that closes the one at `at`, or NULL. */
static const char *skip_brackets(const char *at) {
    size_t depth = 0;
    while (*at) {
        size_t sign = operator_at(at);
        if (!sign && (*at == '<' || *at == '('))
            depth++;
        else if (!sign && (*at == '>' || *at == ')') && --depth == 0)
            return at + 1;
        at += sign ? sign : 1;
    }
    return NULL;
}

/* Other brackets, as in "(anonymous namespace)" or Rust's "<T as Trait>", are part of the name. */
static bool begins_list(const char *name, const char *at) {
    return (*at == '<' || *at == '(') && at > name &&
           (isalnum((unsigned char)at[-1]) || strchr("_<>)]=", at[-1]) ||
            (*at == '<' && at[-1] == ' ' && at - name > 1 && at[-2] == '<'));
}

const char *shorten_name(const char *name) {
    static const char dots[] = "...";
    static bks_writer text;
    text.size = 0;
    for (const char *at = name; *at;) {
        size_t length = bks_max(operator_at(at), 1);
        const char *end = begins_list(name, at) ? skip_brackets(at) : at + length;
        if (!end)
            return name;
        if (begins_list(name, at) && (size_t)(end - at) > strlen("<...>")) {
            bks_write_u8(&text, (uint8_t)*at);
            bks_write_bytes(&text, dots, strlen(dots));
            at = end - 1;
        }
        bks_write_bytes(&text, at, (size_t)(end - at));
        at = end;
    }
    bks_write_u8(&text, 0);
    return text.failed ? name : (const char *)text.data;
}
