/* Statuses and procedures in libunwind's terms. */
#include "standin.h"

int standin_error(bks_status status) {
    switch (status) {
    case BKS_OK:
        return 0;
    case BKS_ERROR_NO_MEMORY:
        return -UNW_ENOMEM;
    case BKS_ERROR_NOT_FOUND:
    case BKS_ERROR_MISSING_FILE:
    case BKS_ERROR_MISMATCH:
        return -UNW_ENOINFO;
    case BKS_ERROR_UNSUPPORTED:
        return -UNW_EBADVERSION;
    case BKS_ERROR_UNAVAILABLE:
        return -UNW_EBADREG;
    default:
        return -UNW_EINVAL;
    }
}

/* Generated code that was registered without a table is one procedure. */
static int describe_region(bks_target *target, uint64_t ip, unw_proc_info *info) {
    bks_module module;
    if (bks_target_find_module(target, ip, &module) != BKS_OK || !(module.flags & BKS_MODULE_JIT) ||
        module.sections[BKS_SECTION_EH_FRAME].size)
        return -UNW_ENOINFO;
    *info = (unw_proc_info){
        .start_ip = module.start, .end_ip = module.end, .format = UNW_INFO_FORMAT_DYNAMIC};
    return 0;
}

int standin_describe(bks_target *target, uint64_t ip, unw_proc_info *info, bool need_table) {
    bks_procedure found = {.size = sizeof found};
    bks_status status = bks_target_find_procedure(target, ip, &found);
    if (status == BKS_ERROR_NOT_FOUND && !need_table)
        return describe_region(target, ip, info);
    if (status != BKS_OK)
        return standin_error(status);
    if (need_table && !found.entry)
        return -UNW_ENOINFO;
    *info = (unw_proc_info){.start_ip = found.start,
                            .end_ip = found.end,
                            .lsda = found.language_data,
                            .handler = found.personality,
                            .flags = need_table && found.jit ? STANDIN_TRANSIENT : 0,
                            .format = UNW_INFO_FORMAT_TABLE,
                            .unwind_info = need_table ? bks_pointer(found.entry) : NULL};
    return 0;
}

void standin_put_nothing(unw_space *space, unw_proc_info *info, void *arg) {
    (void)space, (void)info, (void)arg;
}

int standin_no_list(unw_space *space, uint64_t *address, void *arg) {
    (void)space, (void)address, (void)arg;
    return -UNW_ENOINFO;
}

int standin_no_fpreg(unw_space *space, int number, long double *value, int write, void *arg) {
    (void)space, (void)number, (void)value, (void)write, (void)arg;
    return -UNW_EBADREG;
}
