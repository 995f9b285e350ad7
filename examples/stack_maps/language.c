/* One pass from text to IR. Each expression leaves its value in a numbered register. */
#include "language.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"

#define CELL "ptr addrspace(1)"

enum { MOST_PARAMETERS = 16, HEAD = 0, TAIL = 1, NUMBER = 2 };

typedef struct word {
    char text[32];
} word;

typedef struct translator {
    const char *at;
    FILE *ir;
    int names, block;
} translator;

__attribute__((format(printf, 2, 3))) static void emit(translator *t, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vfprintf(t->ir, format, arguments);
    va_end(arguments);
}

/* Begins an instruction, and returns the number of its result. */
static int begin(translator *t) {
    emit(t, "  %%v%d = ", ++t->names);
    return t->names;
}

static bool accept(translator *t, char mark) {
    while (isspace((unsigned char)*t->at))
        t->at++;
    if (*t->at != mark)
        return false;
    t->at += mark != 0;
    return true;
}

static void expect(translator *t, char mark) {
    if (!accept(t, mark))
        fail("a parenthesis is missing");
}

static word read_word(translator *t) {
    word w = {{0}};
    size_t length = accept(t, 0) ? 0 : strcspn(t->at, "() \n");
    if (!length || length >= sizeof w.text)
        fail("a word is missing or too long");
    memcpy(w.text, t->at, length);
    t->at += length;
    return w;
}

static int field(translator *t, int object, int index) {
    int result = begin(t);
    emit(t, "getelementptr i64, " CELL " %%v%d, i64 %d\n", object, index);
    return result;
}

static int load(translator *t, const char *type, int object, int index) {
    int address = field(t, object, index);
    int result = begin(t);
    emit(t, "load %s, " CELL " %%v%d\n", type, address);
    return result;
}

static int allocate(translator *t) {
    int result = begin(t);
    emit(t, "call " CELL " @allocate()\n");
    return result;
}

static int box(translator *t, int number) {
    int result = allocate(t);
    emit(t, "  store i64 %%v%d, " CELL " %%v%d\n", number, field(t, result, NUMBER));
    return result;
}

static int expression(translator *t);

static int atom(translator *t) {
    word w = read_word(t);
    int result = begin(t);
    if (isdigit((unsigned char)*w.text)) {
        emit(t, "add i64 0, %s\n", w.text);
        return box(t, result);
    }
    if (strcmp(w.text, "nil") == 0)
        emit(t, "bitcast " CELL " null to " CELL "\n");
    else
        emit(t, "bitcast " CELL " %%\"%s\" to " CELL "\n", w.text);
    return result;
}

/* A field's address is taken before its value is computed, and so lives across collections. */
static int pair(translator *t) {
    int result = allocate(t);
    for (int index = HEAD; index <= TAIL; index++) {
        int address = field(t, result, index);
        emit(t, "  store " CELL " %%v%d, " CELL " %%v%d\n", expression(t), address);
    }
    return result;
}

static int conditional(translator *t) {
    int condition = expression(t);
    int test = begin(t);
    emit(t, "icmp ne " CELL " %%v%d, null\n", condition);
    int first = t->names + 1; /* then, else and the join */
    t->names += 3;
    emit(t, "  br i1 %%v%d, label %%b%d, label %%b%d\n", test, first, first + 1);
    int values[2];
    int ends[2];
    for (int arm = 0; arm < 2; arm++) {
        emit(t, "b%d:\n", t->block = first + arm);
        values[arm] = expression(t);
        ends[arm] = t->block;
        emit(t, "  br label %%b%d\n", first + 2);
    }
    emit(t, "b%d:\n", t->block = first + 2);
    int result = begin(t);
    emit(t, "phi " CELL " [%%v%d, %%b%d], [%%v%d, %%b%d]\n", values[0], ends[0], values[1],
         ends[1]);
    return result;
}

static int arithmetic(translator *t, char sign) {
    int first = expression(t);
    int second = expression(t);
    int a = load(t, "i64", first, NUMBER);
    int b = load(t, "i64", second, NUMBER);
    int number = begin(t);
    emit(t, "%s i64 %%v%d, %%v%d\n",
         sign == '+'   ? "add"
         : sign == '-' ? "sub"
         : sign == '*' ? "mul"
                       : "icmp slt",
         a, b);
    if (sign != '<')
        return box(t, number);
    int result = begin(t);
    emit(t, "select i1 %%v%d, " CELL " %%v%d, " CELL " null\n", number, first);
    return result;
}

static int call(translator *t, const word *name) {
    int arguments[MOST_PARAMETERS];
    int count = 0;
    while (count < MOST_PARAMETERS && !accept(t, ')'))
        arguments[count++] = expression(t);
    int result = begin(t);
    emit(t, "call " CELL " @\"%s\"(", name->text);
    for (int i = 0; i < count; i++)
        emit(t, "%s" CELL " %%v%d", i ? ", " : "", arguments[i]);
    emit(t, ")\n");
    return result;
}

static int expression(translator *t) {
    if (!accept(t, '('))
        return atom(t);
    word w = read_word(t);
    int result;
    if (strcmp(w.text, "if") == 0) {
        result = conditional(t);
    } else if (strcmp(w.text, "pair") == 0) {
        result = pair(t);
    } else if (strcmp(w.text, "head") == 0 || strcmp(w.text, "tail") == 0) {
        result = load(t, CELL, expression(t), *w.text == 'h' ? HEAD : TAIL);
    } else if (strcmp(w.text, "native") == 0) {
        result = begin(t);
        emit(t, "call " CELL " @native(ptr @\"%s\")\n", read_word(t).text);
    } else if (!w.text[1] && strchr("+-*<", *w.text)) {
        result = arithmetic(t, *w.text);
    } else {
        return call(t, &w);
    }
    expect(t, ')');
    return result;
}

static void definition(translator *t) {
    expect(t, '(');
    if (strcmp(read_word(t).text, "def") != 0)
        fail("a program is a list of (def ...)");
    emit(t, "define " CELL " @\"%s\"(", read_word(t).text);
    expect(t, '(');
    for (const char *comma = ""; !accept(t, ')'); comma = ", ")
        emit(t, "%s" CELL " %%\"%s\"", comma, read_word(t).text);
    emit(t, ") noinline gc \"statepoint-example\" {\nb%d:\n", t->block = ++t->names);
    emit(t, "  ret " CELL " %%v%d\n}\n", expression(t));
    expect(t, ')');
}

char *translate(const char *source) {
    char *text;
    size_t size;
    translator t = {.at = source, .ir = open_memstream(&text, &size)};
    if (!t.ir)
        fail("out of memory");
    emit(&t, "declare " CELL " @allocate()\ndeclare " CELL " @native(ptr)\n");
    while (!accept(&t, 0))
        definition(&t);
    if (fclose(t.ir) != 0)
        fail("out of memory");
    return text;
}
