/* The unwind tables of an ELF or PE file, as the rows that a walk would use. */
#ifndef BACKSTAIR_TABLES_H
#define BACKSTAIR_TABLES_H

#include <backstair/base.h>

BKS_BEGIN_DECLS

typedef struct bks_tables bks_tables;

typedef enum bks_table_rule_kind BKS_INT_ENUM {
    BKS_TABLE_RULE_UNDEFINED = 0, /* lost */
    BKS_TABLE_RULE_SAME = 1,      /* unchanged */
    BKS_TABLE_RULE_CFA = 2,       /* the CFA + offset */
    BKS_TABLE_RULE_REGISTER = 3,  /* register `source` + offset */
    BKS_TABLE_RULE_EXPRESSION = 4 /* the result of a DWARF expression */
} bks_table_rule_kind;

/* How to find the caller's value of register `number`. Registers go by their DWARF numbers. */
typedef struct bks_table_rule {
    int32_t number;
    bks_table_rule_kind kind;
    bool is_address; /* the result is where the value is saved */
    int32_t source;
    int32_t offset;
    uint32_t expression_size;
    const uint8_t *expression;
} bks_table_rule;

enum {
    BKS_TABLE_ROW_INTERRUPTED = 1, /* a signal or machine frame: no call left the caller's PC */
    BKS_TABLE_ROW_SIGNED = 2       /* the return address may carry a pointer-authentication code */
};

/* Addresses are those that the file was linked for. It may grow. */
typedef struct bks_table_row {
    const char *table; /* a section's name, such as ".eh_frame", or else "leaf" or "derived" */
    uint64_t entry_start, entry_end; /* the function, or the part of one, that holds the row */
    uint64_t start, end;
    uint32_t flags; /* BKS_TABLE_ROW_* */
    bks_table_rule cfa;
    const bks_table_rule *rules; /* a register without one is unchanged if the ABI preserves it */
    size_t rule_count;
    const char *records; /* Itanium: the entry's unwind records, one a line; otherwise NULL */
    int32_t cfa_addend;  /* if cfa.is_address: the CFA is the word there, plus this */
} bks_table_row;

/* Opens an executable or shared library. Gives BKS_ERROR_NOT_FOUND if an ELF file has no unwind
 * tables. The file must not shrink meanwhile. Thread-safe. */
BKS_API bks_status bks_tables_open(const char *path, bks_tables **tables, bks_error *error);

/* The same, but the rows come from the machine code. The file's tables and symbols give only the
 * bounds of its functions, and code whose frame cannot be told has no row. Thread-safe. */
BKS_API bks_status bks_tables_open_derived(const char *path, bks_tables **tables, bks_error *error);

/* Accepts NULL. Exclusive. */
BKS_API void bks_tables_destroy(bks_tables *tables);

/* Signal-safe. */
BKS_API bks_arch bks_tables_arch(const bks_tables *tables);

/* In both of these, *row lasts until the next call on `tables`. */

/* Gives each row in the order of the tables, and then BKS_END. After a failure the next call goes
 * on past the damage. Version 1 of Win64's tables does not list epilogs. Exclusive. */
BKS_API bks_status bks_tables_next(bks_tables *tables, const bks_table_row **row, bks_error *error);

/* The row for an interrupted PC, in a Win64 epilog or leaf too. In a PE image, an address below the
 * image's size and base is taken for an RVA. Exclusive. */
BKS_API bks_status bks_tables_find(bks_tables *tables, uint64_t address, const bks_table_row **row,
                                   bks_error *error);

BKS_END_DECLS
#endif
