/* Each function becomes one region. compile_function() has all the calls to backstair. */
#include <stdlib.h>

#include "emit.h"

enum { MAX_CODE_SIZE = 1 << 24 };

/* Like the emitter, this only counts while its arrays are NULL. */
typedef struct compiler {
    const program *program;
    emitter out;
    bks_line *lines;
    bks_inline *inlines;
    uint32_t line_count, inline_count;
    int slots_used;
} compiler;

typedef struct scope {
    int arguments, free_slot; /* the first slot of each */
    uint32_t inlined;         /* as in bks_line */
} scope;

static void mark_line(compiler *c, uint32_t line, scope s) {
    if (c->out.size > MAX_CODE_SIZE)
        fail(c->program, line, "the code is too long");
    if (c->lines)
        c->lines[c->line_count] = (bks_line){c->out.size, c->program->path, line, s.inlined};
    c->line_count++;
}

static void store_next(compiler *c, scope *s) {
    emit_store(&c->out, s->free_slot++);
    if (s->free_slot > c->slots_used)
        c->slots_used = s->free_slot;
}

static void compile_value(compiler *c, const node *n, scope s);

static void check_divisor(compiler *c, uint32_t line, scope s) {
    uint32_t if_zero = emit_jump(&c->out, true);
    uint32_t otherwise = emit_jump(&c->out, false);
    emit_label(&c->out, if_zero);
    emit_number(&c->out, line);
    store_next(c, &s);
    emit_call(&c->out, &c->program->division_failed, s.free_slot - 1, 1);
    emit_label(&c->out, otherwise);
}

static void compile_binary(compiler *c, const node *n, scope s) {
    compile_value(c, n->operands[0], s);
    store_next(c, &s);
    compile_value(c, n->operands[1], s);
    mark_line(c, n->line, s);
    if (n->value == '/')
        check_divisor(c, n->line, s);
    emit_binary(&c->out, (int)n->value, s.free_slot - 1);
}

static void compile_call(compiler *c, const node *n, scope s) {
    const function *callee = &c->program->functions[n->value];
    int arguments = s.free_slot;
    for (int i = 0; i < callee->argument_count; i++) {
        compile_value(c, n->operands[i], s);
        mark_line(c, n->line, s);
        store_next(c, &s);
    }
    if (!callee->is_inline) {
        emit_call(&c->out, &callee->code, arguments, callee->argument_count);
        return;
    }
    if (c->inlines)
        c->inlines[c->inline_count] =
            (bks_inline){callee->name, c->program->path, n->line, s.inlined};
    compile_value(c, callee->body, (scope){arguments, s.free_slot, ++c->inline_count});
    mark_line(c, n->line, s);
}

static void compile_if(compiler *c, const node *n, scope s) {
    compile_value(c, n->operands[0], s);
    uint32_t if_false = emit_jump(&c->out, true);
    compile_value(c, n->operands[1], s);
    uint32_t done = emit_jump(&c->out, false);
    emit_label(&c->out, if_false);
    compile_value(c, n->operands[2], s);
    emit_label(&c->out, done);
}

static void compile_value(compiler *c, const node *n, scope s) {
    mark_line(c, n->line, s);
    if (n->kind == NODE_NUMBER)
        emit_number(&c->out, n->value);
    else if (n->kind == NODE_ARGUMENT)
        emit_load(&c->out, s.arguments + (int)n->value);
    else if (n->kind == NODE_BINARY)
        compile_binary(c, n, s);
    else if (n->kind == NODE_CALL)
        compile_call(c, n, s);
    else
        compile_if(c, n, s);
}

/* Each arm of an `if` whose value is returned gets an epilogue of its own. */
static void compile_result(compiler *c, const node *n, scope s) {
    for (; n->kind == NODE_IF; n = n->operands[2]) {
        compile_value(c, n->operands[0], s);
        uint32_t if_false = emit_jump(&c->out, true);
        compile_result(c, n->operands[1], s);
        emit_label(&c->out, if_false);
    }
    compile_value(c, n, s);
    emit_return(&c->out);
}

static void compile_body(compiler *c, const function *f) {
    const scope s = {.free_slot = f->argument_count};
    c->slots_used = f->argument_count;
    mark_line(c, f->line, s);
    emit_prologue(&c->out, f->argument_count);
    compile_result(c, f->body, s);
}

static void *allocate(const program *p, size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory)
        fail(p, 0, "out of memory");
    return memory;
}

static void compile_function(const program *p, function *f, bks_jit *jit) {
    compiler measured = {.program = p};
    compile_body(&measured, f);

    bks_error error;
    const bks_layout layout = {.code_size = measured.out.size};
    if (bks_jit_reserve(jit, &layout, &f->region, &error) != BKS_OK)
        fail(p, f->line, error.message);

    compiler c = {.program = p,
                  .out = {.code = f->region.code.write,
                          .steps = allocate(p, measured.out.step_count, sizeof(bks_frame_step)),
                          .slot_count = measured.slots_used},
                  .lines = allocate(p, measured.line_count, sizeof(bks_line)),
                  .inlines = allocate(p, measured.inline_count, sizeof(bks_inline))};
    compile_body(&c, f);

    const bks_frame_options steps = {
        .size = sizeof steps, .steps = c.out.steps, .step_count = c.out.step_count};
    bks_frame *frame;
    if (bks_frame_create(&steps, &frame, &error) != BKS_OK)
        fail(p, f->line, error.message);
    const bks_description description = {.size = sizeof description,
                                         .name = f->name,
                                         .frame = frame,
                                         .lines = c.lines,
                                         .line_count = c.line_count,
                                         .inlines = c.inlines,
                                         .inline_count = c.inline_count};
    if (bks_jit_commit(jit, &f->region, &description, 1, &error) != BKS_OK)
        fail(p, f->line, error.message);
    f->code = (unary_code)f->region.code.address;

    bks_frame_destroy(frame);
    free(c.out.steps);
    free(c.lines);
    free(c.inlines);
}

void compile_program(program *p, bks_jit *jit) {
    for (function *f = p->functions; f < p->functions + p->function_count; f++)
        if (f->body && !f->is_inline)
            compile_function(p, f, jit);
}
