/* Calls that need no cursor or address space. */
#include <string.h>

#include "standin.h"

static const char *unw_regname(int number) {
    static const char names[UNW_REG_COUNT][4] = {"RAX", "RDX", "RCX", "RBX", "RSI", "RDI",
                                                 "RBP", "RSP", "R8",  "R9",  "R10", "R11",
                                                 "R12", "R13", "R14", "R15", "RIP"};
    return standin_is_register(number) ? names[number] : "???";
}
UNW_ALIAS(unw_regname, _Ux86_64_regname);

static const char *unw_strerror(int code) {
    static const char *const texts[] = {"success",
                                        "the unwinder failed",
                                        "memory or a buffer ran out",
                                        "the register is unknown or its value is lost",
                                        "the register cannot be written",
                                        "an accessor ended the walk",
                                        "the instruction pointer is not valid",
                                        "the caller's frame cannot be where the table puts it",
                                        "an argument, table or address is not valid",
                                        "the unwind table is of an unknown version",
                                        "nothing describes this address"};
    unsigned index = code < 0 ? 0U - (unsigned)code : (unsigned)code;
    return index <= UNW_ENOINFO ? texts[index] : "unknown error code";
}
UNW_ALIAS(unw_strerror, _Ux86_64_strerror);

/* The call has no capacity and no result, so callers leave room for this fixed answer. */
static void get_exe_image_path(char *path) {
    static const char link[] = "/proc/self/exe";
    memcpy(path, link, sizeof link);
}
UNW_ALIAS(get_exe_image_path, _Ux86_64_get_exe_image_path);

static uint64_t read_leb128(const uint8_t **position, bool is_signed) {
    enum { DIGIT_BITS = 7, SIGN = 0x40, MORE = 0x80, WORD_BITS = 64 };
    uint64_t value = 0;
    unsigned shift = 0;
    uint8_t byte;
    do {
        byte = *(*position)++;
        if (shift < WORD_BITS) {
            value |= (uint64_t)(byte & (MORE - 1)) << shift;
            shift += DIGIT_BITS;
        }
    } while (byte & MORE);
    return is_signed && (byte & SIGN) && shift < WORD_BITS ? value | UINT64_MAX << shift : value;
}

UNW_PUBLIC uint64_t _ReadULEB(const uint8_t **position) { return read_leb128(position, false); }
UNW_PUBLIC uint64_t _ReadSLEB(const uint8_t **position) { return read_leb128(position, true); }

/* libunwind numbers no floating-point register on this CPU. */

static int unw_is_fpreg(int number) {
    (void)number;
    return 0;
}
UNW_ALIAS(unw_is_fpreg, _Ux86_64_is_fpreg);

static int unw_get_fpreg(unw_cursor *cursor, int number, long double *value) {
    return standin_no_fpreg(cursor->space, number, value, 0, cursor->arg);
}
UNW_EXPORT(get_fpreg);

static int unw_set_fpreg(unw_cursor *cursor, int number, long double value) {
    return standin_no_fpreg(cursor->space, number, &value, 1, cursor->arg);
}
UNW_EXPORT(set_fpreg);

/* These take structures that libunwind's installed headers do not describe. */
static int unsupported(void) { return -UNW_EINVAL; }
UNW_ALIAS(unsupported, _Ux86_64_dwarf_find_unwind_table);
UNW_ALIAS(unsupported, _ULx86_64_dwarf_find_unwind_table);
UNW_ALIAS(unsupported, _Ux86_64_get_elf_image);
