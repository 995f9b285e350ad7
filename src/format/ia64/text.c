/* Records as text. The notation is readelf's, so that the two can be compared. */
#include <stdarg.h>

#include "format/ia64/records.h"

typedef bks_ia64_record record;

BKS_PRINTF(2, 3) static void put(bks_writer *text, const char *format, ...) {
    char part[80];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(part, sizeof part, format, arguments);
    va_end(arguments);
    bks_write_bytes(text, part, strlen(part));
}

/* As it begins the name of a P record. */
static const char *short_name(unsigned reg) {
    static const char *const names[] = {"pr",   "psp",  "priunat", "rp",  "bsp", "bspstore",
                                        "rnat", "unat", "fpsr",    "pfs", "lc"};
    return names[reg - BKS_AB_CLASS];
}

static void put_register(bks_writer *text, unsigned reg) {
    if (reg < BKS_AB_CLASS)
        put(text, "%c%u", "rfb"[reg / BKS_AB_F], reg % BKS_AB_F);
    else if (reg == BKS_AB_PRIUNAT)
        put(text, "@priunat");
    else
        put(text, "%s%s", reg > BKS_AB_RP ? "ar." : "", short_name(reg));
}

static void put_offset(bks_writer *text, const record *each) {
    put(text, "%s0x%" PRIx64, each->place == BKS_IA64_AT_SP ? "spoff=" : "pspoff=0x10-",
        each->where);
}

static const char *offset_name(const record *each) {
    return each->place == BKS_IA64_AT_SP ? "sprel" : "psprel";
}

static void put_header(bks_writer *text, const record *each) {
    static const uint8_t saves[] = {BKS_AB_RP, BKS_AB_PFS, BKS_AB_PSP, BKS_AB_PR};
    if (strcmp(each->format, "R2") != 0) {
        put(text, "%s(", each->kind == BKS_IA64_BODY ? "body" : "prologue");
    } else {
        put(text, "prologue_gr(mask=[");
        for (unsigned i = 0; i < sizeof saves; i++) {
            if (!(each->first_saves & 8 >> i))
                continue;
            put(text, "%s", each->first_saves >> (4 - i) ? "," : "");
            put_register(text, saves[i]);
        }
        put(text, "],grsave=r%" PRIu64 ",", each->where);
    }
    put(text, "rlen=%" PRIu64, each->count);
}

static void put_when(bks_writer *text, const record *each) {
    if (each->reg == BKS_AB_PSP)
        put(text, "mem_stack_v");
    else if (each->reg == BKS_AB_PRIUNAT)
        put(text, "priunat_when_%s", each->place == BKS_IA64_IN_R ? "gr" : "mem");
    else
        put(text, "%s_when", short_name(each->reg));
    put(text, "(t=%" PRIu64, each->time);
}

static void put_where(bks_writer *text, const record *each) {
    if (each->place == BKS_IA64_IN_R) {
        put(text, "%s_gr(reg=r%" PRIu64, short_name(each->reg), each->where);
        return;
    }
    put(text, "%s_%s(", short_name(each->reg), offset_name(each));
    put_offset(text, each);
}

static void put_mask(bks_writer *text, const record *each, unsigned index) {
    static const char *const names[] = {"fr", "gr", "br"};
    uint32_t mask = each->masks[index];
    put(text, "%smask=[", names[index]);
    for (uint32_t left = mask; left; left &= left - 1)
        put(text, "%s%c%u", left == mask ? "" : ",", "frb"[index], bks_lowest_bit(left));
    put(text, "]");
}

static void put_group(bks_writer *text, const record *each) {
    bool is_general = each->reg == BKS_AB_R;
    switch (each->format[1]) {
    case '1':
        put(text, "br_mem(");
        put_mask(text, each, BKS_IA64_B_MASK);
        break;
    case '2':
        put(text, "br_gr(");
        put_mask(text, each, BKS_IA64_B_MASK);
        put(text, ",gr=r%" PRIu64, each->where);
        break;
    case '5':
        put(text, "frgr_mem(");
        put_mask(text, each, BKS_IA64_R_MASK);
        put(text, ",");
        put_mask(text, each, BKS_IA64_F_MASK);
        break;
    case '6':
        put(text, "%s_mem(", is_general ? "gr" : "fr");
        put_mask(text, each, is_general ? BKS_IA64_R_MASK : BKS_IA64_F_MASK);
        break;
    default:
        put(text, "gr_gr(");
        put_mask(text, each, BKS_IA64_R_MASK);
        put(text, ",r%" PRIu64, each->where);
    }
}

static void put_spill_mask(bks_writer *text, const record *each) {
    put(text, "spill_mask(imask=[");
    for (uint64_t time = 0; time < each->count; time++) {
        if (time && time % 3 == 0)
            bks_write_u8(text, ',');
        bks_write_bytes(text, &"-frb"[bks_ia64_spilled_at(each->times, time)], 1);
    }
    put(text, "]");
}

static void put_abi(bks_writer *text, const record *each) {
    static const char *const names[] = {"@svr4", "@hpux", "@nt"};
    if (each->abi < BKS_COUNT(names))
        put(text, "unwabi(abi=%s", names[each->abi]);
    else
        put(text, "unwabi(abi=0x%x", each->abi);
    put(text, ",context=0x%02x", each->context);
}

static void put_spill(bks_writer *text, const record *each) {
    bool is_in_memory = each->place == BKS_IA64_AT_SP || each->place == BKS_IA64_AT_PSP;
    bool is_predicated = each->format[1] > '2';
    bool has_time_first = is_predicated || !is_in_memory;
    if (each->place == BKS_IA64_RESTORED)
        put(text, "restore");
    else
        put(text, "spill_%s", is_in_memory ? offset_name(each) : "reg");
    if (is_predicated)
        put(text, "_p(qp=p%u,", each->predicate);
    else
        put(text, "(");
    if (has_time_first)
        put(text, "t=%" PRIu64 ",", each->time);
    put(text, "reg=");
    put_register(text, each->reg);
    if (!has_time_first)
        put(text, ",t=%" PRIu64, each->time);
    if (is_in_memory) {
        put(text, ",");
        put_offset(text, each);
    } else if (each->place != BKS_IA64_RESTORED) {
        char letter = "rfb"[each->place];
        put(text, ",treg=%c%" PRIu64, letter, each->where);
    }
}

/* All but the closing parenthesis. */
static void put_record(bks_writer *text, const record *each) {
    put(text, "%s:", each->format);
    switch (each->kind) {
    case BKS_IA64_PROLOGUE:
    case BKS_IA64_BODY:
        put_header(text, each);
        break;
    case BKS_IA64_WHEN:
        put_when(text, each);
        break;
    case BKS_IA64_WHERE:
        put_where(text, each);
        break;
    case BKS_IA64_FIXED_FRAME:
        put(text, "mem_stack_f(t=%" PRIu64 ",size=%" PRIu64, each->time, each->count);
        break;
    case BKS_IA64_GROUP:
        put_group(text, each);
        break;
    case BKS_IA64_SPILL_MASK:
        put_spill_mask(text, each);
        break;
    case BKS_IA64_SPILL_BASE:
        put(text, "spill_base(");
        put_offset(text, each);
        break;
    case BKS_IA64_LINK:
        put(text, "rp_br(reg=b%" PRIu64, each->where);
        break;
    case BKS_IA64_ABI:
        put_abi(text, each);
        break;
    case BKS_IA64_LABEL:
    case BKS_IA64_COPY:
        put(text, "%s_state(label=%" PRIu64, each->kind == BKS_IA64_COPY ? "copy" : "label",
            each->count);
        break;
    case BKS_IA64_EPILOGUE:
        put(text, "epilogue(t=%" PRIu64 ",ecount=%" PRIu64, each->time, each->count);
        break;
    case BKS_IA64_SPILL:
        put_spill(text, each);
        break;
    }
}

bks_status bks_ia64_print_records(bks_span bytes, bks_writer *text, bks_fault *fault) {
    bks_ia64_records from = {.bytes = bks_reader_over(bytes)};
    record each;
    bks_status status;
    while ((status = bks_ia64_next_record(&from, &each, fault)) == BKS_OK) {
        put_record(text, &each);
        put(text, ")\n");
    }
    bks_write_u8(text, 0);
    return status == BKS_END ? BKS_OK : status;
}
