#include "stack_counts.h"

#include <stdlib.h>
#include <string.h>

#include "json.h"
#include "text.h"

typedef struct counted_stack {
    char *stack;
    uint64_t count;
} counted_stack;

static int by_stack(const void *a, const void *b) {
    return strcmp(((const counted_stack *)a)->stack, ((const counted_stack *)b)->stack);
}

static void merge(stack_counts *counts) {
    counted_stack *entries = BKS_ITEMS(counts->entries, counted_stack);
    size_t count = BKS_ITEM_COUNT(counts->entries, counted_stack);
    if (!count)
        return;
    qsort(entries, count, sizeof *entries, by_stack);
    size_t last = 0;
    for (size_t i = 1; i < count; i++) {
        counted_stack next = entries[i];
        entries[i].stack = NULL;
        if (by_stack(&entries[last], &next) != 0) {
            entries[++last] = next;
        } else {
            entries[last].count += next.count;
            free(next.stack);
        }
    }
    counts->entries.size = counts->merged_size = (last + 1) * sizeof *entries;
}

/* Frames come innermost first and are wanted outermost first, so the text grows backwards from
 * `end`. With a NULL `end` this only measures. */
static void prepend(char *end, size_t *length, const char *text) {
    for (size_t i = strlen(text); i--;) {
        ++*length;
        if (end)
            *(end - *length) = (char)(text[i] == ';' ? ':' : text[i]);
    }
}

static void separate(char *end, size_t *length) {
    if (!*length)
        return;
    ++*length;
    if (end)
        *(end - *length) = ';';
}

/* The suffix is how flame graph tools know JIT code. */
static void prepend_frame(char *end, size_t *length, const trace_frame *frame,
                          const bks_symbol *symbol) {
    char address[24];
    separate(end, length);
    prepend(end, length, symbol->jit ? "_[j]" : "");
    if (symbol->function) {
        prepend(end, length, symbol->function);
    } else if (frame->symbol) {
        prepend(end, length, "]");
        prepend(end, length, symbol->module ? trace_module_label(symbol) : "unknown");
        prepend(end, length, "[");
    } else {
        snprintf(address, sizeof address, "0x%" PRIx64, frame->pc);
        prepend(end, length, address);
    }
}

static size_t fold(char *end, const trace_set *set, const trace *t) {
    size_t length = 0;
    bks_symbol raw;
    for (size_t i = 0; i < t->frame_count; i++)
        for (const bks_symbol *s = trace_symbol(set, &t->frames[i], &raw); s; s = s->outer)
            prepend_frame(end, &length, &t->frames[i], s);
    if (t->frame_count && t->frames[t->frame_count - 1].guessed) {
        separate(end, &length);
        prepend(end, &length, "[guessed]");
    }
    if (t->stop != BKS_STOP_END_OF_STACK) {
        separate(end, &length);
        prepend(end, &length, "[incomplete]");
    }
    return length;
}

void stack_counts_add(stack_counts *counts, const trace_set *set) {
    for (size_t i = 0; i < set->count; i++) {
        if (counts->entries.size >= 2 * counts->merged_size + 256 * sizeof(counted_stack))
            merge(counts);
        size_t length = fold(NULL, set, &set->traces[i]);
        char *stack = cli_resize(NULL, length + 1, 1);
        stack[length] = 0;
        fold(stack + length, set, &set->traces[i]);
        counted_stack *entry = cli_append(&counts->entries, sizeof *entry);
        *entry = (counted_stack){stack, 1};
    }
}

static void drain(stack_counts *counts, void (*print)(const counted_stack *entry)) {
    merge(counts);
    const counted_stack *entries = BKS_ITEMS(counts->entries, counted_stack);
    for (size_t i = 0; i < BKS_ITEM_COUNT(counts->entries, counted_stack); i++) {
        print(&entries[i]);
        free(entries[i].stack);
    }
    bks_writer_deinit(&counts->entries);
    *counts = (stack_counts){0};
}

static void print_line(const counted_stack *entry) {
    text_print(stdout, entry->stack);
    printf(" %" PRIu64 "\n", entry->count);
}

static void print_object(const counted_stack *entry) {
    json_begin_object(NULL);
    json_string("stack", entry->stack);
    json_unsigned("count", entry->count);
    json_end_object();
}

void stack_counts_print_folded(stack_counts *counts) { drain(counts, print_line); }

void stack_counts_print_json(stack_counts *counts) {
    json_begin_array("stacks");
    drain(counts, print_object);
    json_end_array();
}
