/* A small language of integer functions, compiled straight to machine code.
 *
 *   definition = ["inline"] name "(" [name {"," name}] ")" "=" value
 *   value      = "if" value "then" value "else" value | operand {("<"|"+"|"-"|"*"|"/") operand}
 *   operand    = number | name | name "(" [value {"," value}] ")" | "(" value ")"
 *
 * A function may call itself, the functions above it and the host's. Errors end the process. */
#ifndef EXPRESSION_H
#define EXPRESSION_H

#include <backstair/jit.h>

BKS_BEGIN_DECLS

enum { MAX_ARGUMENTS = 3, MAX_NAME = 64, MAX_FUNCTIONS = 64, MAX_NODES = 4096 };

typedef int64_t (*unary_code)(int64_t);

typedef enum node_kind { NODE_NUMBER, NODE_ARGUMENT, NODE_BINARY, NODE_IF, NODE_CALL } node_kind;

typedef struct node {
    node_kind kind;
    uint32_t line;
    int64_t value; /* the number, the argument's or callee's index, or the operator */
    const struct node *operands[MAX_ARGUMENTS];
} node;

typedef struct function {
    char name[MAX_NAME];
    unary_code code;
    const node *body; /* NULL for the host's */
    int argument_count;
    uint32_t line;
    bool is_inline;
    bks_region region;
} function;

/* Start from zeros, and put the host's functions first. */
typedef struct program {
    const char *path;
    function functions[MAX_FUNCTIONS];
    node nodes[MAX_NODES];
    size_t function_count, node_count;
    unary_code division_failed; /* gets the line, and must not return */
} program;

void add_host_function(program *p, const char *name, unary_code code);
void parse_file(program *p, const char *path);
void compile_program(program *p, bks_jit *jit);

/* NULL if there is none. */
function *find_function(program *p, const char *name);

__attribute__((noreturn)) void fail(const program *p, uint32_t line, const char *message);

BKS_END_DECLS
#endif
