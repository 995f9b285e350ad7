#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "expression.h"

enum { MAX_NESTING = 200 };

typedef struct parser {
    program *program;
    FILE *file;
    uint32_t line;
    int nesting;
    char token[MAX_NAME]; /* empty at the end */
    char arguments[MAX_ARGUMENTS][MAX_NAME];
    function *current;
} parser;

void fail(const program *p, uint32_t line, const char *message) {
    (void)fprintf(stderr, "%s:%u: %s\n", p->path, line, message);
    exit(1);
}

function *find_function(program *p, const char *name) {
    for (size_t i = p->function_count; i-- > 0;)
        if (!strcmp(p->functions[i].name, name))
            return &p->functions[i];
    return NULL;
}

static function *add_function(program *p, const char *name, uint32_t line) {
    if (p->function_count == MAX_FUNCTIONS)
        fail(p, line, "too many functions");
    function *f = &p->functions[p->function_count++];
    (void)snprintf(f->name, sizeof f->name, "%s", name);
    f->line = line;
    return f;
}

void add_host_function(program *p, const char *name, unary_code code) {
    function *f = add_function(p, name, 0);
    f->argument_count = 1;
    f->code = code;
}

static void require(const parser *in, bool condition, const char *message) {
    if (!condition)
        fail(in->program, in->line, message);
}

static int take_char(const parser *in) {
    return feof(in->file) || ferror(in->file) ? EOF : getc(in->file);
}

static bool is_word(int c) { return isalnum(c) || c == '_'; }

static void next(parser *in) {
    int c = take_char(in);
    for (bool comment = false; c != EOF && (comment || c == '#' || isspace(c)); c = take_char(in)) {
        comment = c != '\n' && (comment || c == '#');
        in->line += c == '\n';
    }
    size_t length = 0;
    for (; is_word(c); c = take_char(in)) {
        require(in, length + 1 < MAX_NAME, "this word is too long");
        in->token[length++] = (char)c;
    }
    if (length && c != EOF)
        (void)ungetc(c, in->file);
    else if (c != EOF)
        in->token[length++] = (char)c;
    in->token[length] = '\0';
}

static bool accept(parser *in, const char *token) {
    if (strcmp(in->token, token) != 0)
        return false;
    next(in);
    return true;
}

static void take_name(parser *in, char name[MAX_NAME]) {
    require(in, isalpha((unsigned char)in->token[0]), "expected a name");
    memcpy(name, in->token, MAX_NAME);
    next(in);
}

static node *add_node(parser *in, node_kind kind) {
    require(in, in->program->node_count < MAX_NODES, "the program is too long");
    node *n = &in->program->nodes[in->program->node_count++];
    *n = (node){.kind = kind, .line = in->line};
    return n;
}

static const node *parse_value(parser *in);

static void parse_call(parser *in, node *call, const function *callee) {
    require(in, callee, "no such function");
    require(in, callee != in->current || !callee->is_inline, "an inline function calls itself");
    call->kind = NODE_CALL;
    call->value = callee - in->program->functions;
    for (int i = 0; i < callee->argument_count; i++) {
        require(in, !i || accept(in, ","), "expected another argument");
        call->operands[i] = parse_value(in);
    }
    require(in, accept(in, ")"), "expected the end of the arguments");
}

static const node *parse_operand(parser *in) {
    if (accept(in, "(")) {
        const node *inner = parse_value(in);
        require(in, accept(in, ")"), "expected )");
        return inner;
    }
    node *n = add_node(in, NODE_NUMBER);
    if (isdigit((unsigned char)in->token[0])) {
        char *end;
        n->value = strtoll(in->token, &end, 10);
        require(in, !*end, "expected a number");
        next(in);
        return n;
    }
    char name[MAX_NAME];
    take_name(in, name);
    if (accept(in, "(")) {
        parse_call(in, n, find_function(in->program, name));
        return n;
    }
    n->kind = NODE_ARGUMENT;
    while (n->value < in->current->argument_count && strcmp(in->arguments[n->value], name) != 0)
        n->value++;
    require(in, n->value < in->current->argument_count, "no such argument");
    return n;
}

static const node *parse_binary(parser *in, size_t level) {
    static const char *const operators[] = {"<", "+-", "*/", NULL};
    if (!operators[level])
        return parse_operand(in);
    const node *left = parse_binary(in, level + 1);
    while (in->token[0] && strchr(operators[level], in->token[0])) {
        node *n = add_node(in, NODE_BINARY);
        n->value = (unsigned char)in->token[0];
        next(in);
        n->operands[0] = left;
        n->operands[1] = parse_binary(in, level + 1);
        left = n;
    }
    return left;
}

static const node *parse_if(parser *in) {
    node *n = add_node(in, NODE_IF);
    n->operands[0] = parse_value(in);
    require(in, accept(in, "then"), "expected then");
    n->operands[1] = parse_value(in);
    require(in, accept(in, "else"), "expected else");
    n->operands[2] = parse_value(in);
    return n;
}

static const node *parse_value(parser *in) {
    require(in, ++in->nesting < MAX_NESTING, "this is nested too deeply");
    const node *n = accept(in, "if") ? parse_if(in) : parse_binary(in, 0);
    in->nesting--;
    return n;
}

static void parse_definition(parser *in) {
    bool is_inline = accept(in, "inline");
    function *f = in->current = add_function(in->program, "", in->line);
    f->is_inline = is_inline;
    take_name(in, f->name);
    require(in, accept(in, "("), "expected (");
    while (!accept(in, ")")) {
        require(in, f->argument_count < MAX_ARGUMENTS, "too many arguments");
        require(in, !f->argument_count || accept(in, ","), "expected , or )");
        take_name(in, in->arguments[f->argument_count++]);
    }
    require(in, accept(in, "="), "expected =");
    f->body = parse_value(in);
}

void parse_file(program *p, const char *path) {
    p->path = path;
    parser in = {.program = p, .file = fopen(path, "r"), .line = 1};
    require(&in, in.file, "cannot open this file");
    for (next(&in); in.token[0];)
        parse_definition(&in);
    (void)fclose(in.file);
}
