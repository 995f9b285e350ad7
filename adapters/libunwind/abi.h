/* The layouts and numbers that programs built for libunwind 1.6 to 1.8 on x86-64 depend on. */
#ifndef STANDIN_ABI_H
#define STANDIN_ABI_H

#include <stddef.h>
#include <stdint.h>

/* Calls return these negated. */
enum {
    UNW_EUNSPEC = 1,
    UNW_ENOMEM = 2,
    UNW_EBADREG = 3,
    UNW_EREADONLYREG = 4,
    UNW_EBADFRAME = 7,
    UNW_EINVAL = 8,
    UNW_EBADVERSION = 9,
    UNW_ENOINFO = 10
};

/* Registers go by their DWARF numbers, and one more stands for the CFA. */
enum { UNW_REG_SP = 7, UNW_REG_IP = 16, UNW_REG_COUNT = 17, UNW_REG_CFA = 17 };

enum { UNW_CURSOR_SIZE = 127 * 8 };
enum { UNW_INIT_SIGNAL_FRAME = 1 };
enum { UNW_CACHE_NONE = 0, UNW_CACHE_PER_THREAD = 2 };
enum { UNW_SLT_NONE = 0, UNW_SLT_MEMORY = 1, UNW_SLT_REG = 2 };
enum { UNW_PI_FIRST_TARGET_FLAG = 1 << 16 };

enum {
    UNW_INFO_FORMAT_DYNAMIC = 0,
    UNW_INFO_FORMAT_TABLE = 1,
    UNW_INFO_FORMAT_REMOTE_TABLE = 2,
    UNW_INFO_FORMAT_IP_OFFSET = 4
};

/* The tags are libunwind's, since control-flow checks compare the types of callbacks. */
typedef struct unw_addr_space unw_space;
typedef struct unw_cursor unw_cursor;

typedef struct unw_proc_info {
    uint64_t start_ip, end_ip;
    uint64_t lsda, handler, gp, flags;
    int format;
    int unwind_info_size;
    void *unwind_info;
    char extra;
} unw_proc_info;

typedef struct unw_save_loc {
    int type;
    union {
        uint64_t address;
        int number;
    };
    char extra;
} unw_save_loc;

/* The last three fields are those of the table formats. Every format has the name. */
typedef struct unw_dyn_info {
    void *library_words[2];
    uint64_t start_ip, end_ip, gp;
    int32_t format, padding;
    uint64_t load_offset;
    uint64_t name;
    uint64_t segbase;
    uint64_t table_words;
    uint64_t table;
} unw_dyn_info;

/* One word of a table, which is sorted by `start`. */
typedef struct unw_table_entry {
    int32_t start, fde;
} unw_table_entry;

typedef struct unw_accessors {
    int (*find_proc_info)(unw_space *, uint64_t ip, unw_proc_info *, int need_table, void *arg);
    void (*put_unwind_info)(unw_space *, unw_proc_info *, void *arg);
    int (*get_dyn_info_list_addr)(unw_space *, uint64_t *address, void *arg);
    int (*access_mem)(unw_space *, uint64_t address, uint64_t *value, int write, void *arg);
    int (*access_reg)(unw_space *, int number, uint64_t *value, int write, void *arg);
    int (*access_fpreg)(unw_space *, int number, long double *value, int write, void *arg);
    int (*resume)(unw_space *, unw_cursor *, void *arg);
    int (*get_proc_name)(unw_space *, uint64_t ip, char *name, size_t capacity, uint64_t *offset,
                         void *arg);
} unw_accessors;

/* Release 1.8 has more. A caller's table may be of either size, so the rest may be whatever
 * follows it, and is used only by calls that are new in 1.8. */
typedef struct unw_later_accessors {
    int (*get_elf_filename)(unw_space *, uint64_t ip, char *name, size_t capacity, uint64_t *offset,
                            void *arg);
    int (*get_proc_ip_range)(unw_space *, uint64_t ip, uint64_t *start, uint64_t *end, void *arg);
    uint64_t (*ptrauth_insn_mask)(unw_space *, void *arg);
} unw_later_accessors;

typedef int (*unw_state_visitor)(void *token, void *state, size_t size, uint64_t start,
                                 uint64_t end);

#define UNW_PUBLIC __attribute__((visibility("default")))
#define UNW_ALIAS(function, name)                                                                  \
    UNW_PUBLIC extern __typeof__(function)(name) __attribute__((alias(#function)))

/* A call has one name in programs built with UNW_LOCAL_ONLY, and another in the rest. The version
 * scripts say which library keeps which. */
#define UNW_EXPORT(name)                                                                           \
    UNW_ALIAS(unw_##name, _Ux86_64_##name);                                                        \
    UNW_ALIAS(unw_##name, _ULx86_64_##name)

#endif
