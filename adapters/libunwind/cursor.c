/* Cursors. A local one is a bks_cursor on this process: it takes no lock and calls no accessor. */
#include "standin.h"

typedef struct visit {
    standin_call call;
    standin_call *outer;
} visit;

static void begin(const unw_cursor *cursor, visit *v) {
    v->call = (standin_call){.arg = cursor->arg};
    v->outer = cursor->space->is_local ? NULL : standin_enter(cursor->space, &v->call);
}

static void end(const unw_cursor *cursor, const visit *v) {
    if (!cursor->space->is_local)
        standin_leave(cursor->space, v->outer);
}

static int unw_init_remote(unw_cursor *cursor, unw_space *space, void *arg) {
    if (space->is_local)
        return standin_init_local(cursor, arg, UNW_INIT_SIGNAL_FRAME);
    if (!space->accessors.access_reg || !space->accessors.find_proc_info)
        return -UNW_EINVAL;
    bks_registers registers = {0};
    for (int number = UNW_REG_COUNT - 1; number >= 0; number--) {
        int result = space->accessors.access_reg(space, number, &registers.value[number], 0, arg);
        if (result >= 0)
            registers.known |= UINT64_C(1) << number;
        else if (number == UNW_REG_IP || number == UNW_REG_SP)
            return result;
    }
    *cursor = (unw_cursor){.space = space, .arg = arg};
    visit v;
    begin(cursor, &v);
    int result = standin_make_target(space);
    if (!result)
        bks_cursor_init(&cursor->walk, space->target, &registers, BKS_WALK_GUESS);
    end(cursor, &v);
    return result;
}
UNW_EXPORT(init_remote);

static int find_procedure(unw_cursor *cursor, uint64_t address, bks_procedure *procedure) {
    visit v;
    begin(cursor, &v);
    *procedure = (bks_procedure){.size = sizeof *procedure};
    bks_status status =
        bks_target_find_procedure(bks_cursor_target(&cursor->walk), address, procedure);
    end(cursor, &v);
    return v.call.refusal ? v.call.refusal : standin_error(status);
}

/* libunwind passes on the accessor's error, which is -1 from its own local one. */
static int unreadable(const unw_cursor *cursor) {
    return cursor->space->is_local ? -UNW_EUNSPEC : -UNW_EINVAL;
}

/* A step that finds no return address in the table leaves libunwind's IP at 0. */
static bool is_past_the_end(unw_cursor *cursor) {
    bks_procedure outermost;
    return bks_cursor_stop(&cursor->walk, NULL, NULL) == BKS_STOP_END_OF_STACK &&
           !cursor->redirected_from &&
           find_procedure(cursor, standin_lookup_address(cursor), &outermost) == 0;
}

static bool read_code(const unw_cursor *cursor, uint64_t address, uint8_t *code, size_t size) {
    visit v;
    begin(cursor, &v);
    bks_status status = bks_target_read(bks_cursor_target(&cursor->walk), address, code, size);
    end(cursor, &v);
    return status == BKS_OK;
}

/* libunwind takes code with neither a table nor a frame pointer for the outermost. */
static int lack_of_table(const unw_cursor *cursor) {
    uint8_t code;
    return read_code(cursor, standin_lookup_address(cursor), &code, sizeof code)
               ? 0
               : unreadable(cursor);
}

static int step_failure(const unw_cursor *cursor, bks_status status, int refusal) {
    switch (bks_cursor_stop(&cursor->walk, NULL, NULL)) {
    case BKS_STOP_END_OF_STACK:
    case BKS_STOP_NULL_RETURN:
        return 0;
    case BKS_STOP_NO_MODULE:
    case BKS_STOP_NO_TABLE:
        return refusal ? refusal : lack_of_table(cursor);
    case BKS_STOP_UNMAPPED:
        return unreadable(cursor);
    case BKS_STOP_BAD_STACK:
        return -UNW_EBADFRAME;
    default:
        return status == BKS_ERROR_SYSTEM && refusal ? refusal : standin_error(status);
    }
}

static int unw_step(unw_cursor *cursor) {
    if (is_past_the_end(cursor))
        return -UNW_EBADREG;
    visit v;
    begin(cursor, &v);
    uint64_t sp = bks_cursor_sp(&cursor->walk);
    bks_status status = bks_cursor_step(&cursor->walk);
    end(cursor, &v);
    if (status != BKS_OK)
        return step_failure(cursor, status, v.call.refusal);
    cursor->has_moved = true;
    cursor->redirected_from = 0;
    if (!bks_cursor_at_return_address(&cursor->walk))
        cursor->signal_context = sp; /* a trampoline's SP points to the context */
    return 1;
}
UNW_EXPORT(step);

/* As in libunwind 1.6, this is the frame that was interrupted rather than the trampoline's. */
static int unw_is_signal_frame(unw_cursor *cursor) {
    return cursor->has_moved && !bks_cursor_at_return_address(&cursor->walk);
}
UNW_EXPORT(is_signal_frame);

static int unw_get_reg(unw_cursor *cursor, int number, uint64_t *value) {
    if (number == UNW_REG_IP && is_past_the_end(cursor)) {
        *value = 0;
        return 0;
    }
    if (number == UNW_REG_IP || number == UNW_REG_SP || number == UNW_REG_CFA) {
        *value = number == UNW_REG_IP ? bks_cursor_pc(&cursor->walk) : bks_cursor_sp(&cursor->walk);
        return 0;
    }
    if (!standin_is_register(number))
        return -UNW_EBADREG;
    visit v;
    begin(cursor, &v);
    bks_status status = bks_cursor_get(&cursor->walk, number, value);
    end(cursor, &v);
    return standin_error(status);
}
UNW_EXPORT(get_reg);

/* Whether the frame's value is still in the remote thread's own register. */
static bool is_live(const unw_cursor *cursor, int number) {
    enum { PRESERVED = 0xf048 }; /* rbx, rbp and r12 to r15 */
    uint64_t ours;
    uint64_t theirs;
    unw_space *space = cursor->space;
    return !space->is_local && (!cursor->has_moved || (PRESERVED >> number & 1)) &&
           bks_cursor_location(&cursor->walk, number, &ours) == BKS_ERROR_NOT_FOUND &&
           bks_cursor_get(&cursor->walk, number, &ours) == BKS_OK &&
           space->accessors.access_reg(space, number, &theirs, 0, cursor->arg) >= 0 &&
           ours == theirs;
}

static int unw_set_reg(unw_cursor *cursor, int number, uint64_t value) {
    if (number == UNW_REG_SP || number == UNW_REG_CFA)
        return -UNW_EREADONLYREG;
    if (!standin_is_register(number))
        return -UNW_EBADREG;
    if (number == UNW_REG_IP && !cursor->redirected_from && value != bks_cursor_pc(&cursor->walk))
        cursor->redirected_from = standin_lookup_address(cursor);
    unw_space *space = cursor->space;
    visit v;
    begin(cursor, &v);
    int result = is_live(cursor, number)
                     ? space->accessors.access_reg(space, number, &value, 1, cursor->arg)
                     : 0;
    if (result >= 0)
        result = standin_error(bks_cursor_set(&cursor->walk, number, value));
    end(cursor, &v);
    return result;
}
UNW_EXPORT(set_reg);

static int unw_get_save_loc(unw_cursor *cursor, int number, unw_save_loc *location) {
    *location = (unw_save_loc){.type = UNW_SLT_NONE};
    if (!standin_is_register(number))
        return number == UNW_REG_CFA ? 0 : -UNW_EBADREG;
    if (bks_cursor_location(&cursor->walk, number, &location->address) == BKS_OK)
        location->type = UNW_SLT_MEMORY;
    else if (is_live(cursor, number))
        *location = (unw_save_loc){.type = UNW_SLT_REG, .number = number};
    return 0;
}
UNW_EXPORT(get_save_loc);

static int install_registers(unw_cursor *cursor) {
    unw_space *space = cursor->space;
    for (int number = 0; number < UNW_REG_COUNT; number++) {
        uint64_t value;
        int result = unw_get_reg(cursor, number, &value);
        if (result == -UNW_EBADREG)
            continue;
        if (!result)
            result = space->accessors.access_reg(space, number, &value, 1, cursor->arg);
        if (result < 0)
            return result;
    }
    return 0;
}

/* The code after a call pops the arguments that were pushed for it, but a landing pad does not. */
static int pop_arguments(unw_cursor *cursor) {
    bks_procedure left;
    uint64_t address = cursor->redirected_from;
    cursor->redirected_from = 0;
    if (!address || find_procedure(cursor, address, &left) < 0 || !left.pushed_arguments)
        return 0;
    visit v;
    begin(cursor, &v);
    bks_status status = bks_cursor_set(&cursor->walk, UNW_REG_SP,
                                       bks_cursor_sp(&cursor->walk) + left.pushed_arguments);
    end(cursor, &v);
    return standin_error(status);
}

static int unw_resume(unw_cursor *cursor) {
    unw_space *space = cursor->space;
    if (!space->accessors.resume)
        return -UNW_EINVAL;
    int result = pop_arguments(cursor);
    if (!result && !space->is_local)
        result = install_registers(cursor);
    return result ? result : space->accessors.resume(space, cursor, cursor->arg);
}
UNW_EXPORT(resume);

static int unw_get_proc_name(unw_cursor *cursor, char *name, size_t capacity, uint64_t *offset) {
    unw_space *space = cursor->space;
    if (!space->accessors.get_proc_name)
        return -UNW_ENOINFO;
    uint64_t address = standin_lookup_address(cursor);
    uint64_t into = 0;
    int result = space->accessors.get_proc_name(space, address, name, capacity, &into, cursor->arg);
    if (offset && (result >= 0 || result == -UNW_ENOMEM))
        *offset = into + (bks_cursor_pc(&cursor->walk) - address);
    return result;
}
UNW_EXPORT(get_proc_name);

static int unw_get_proc_name_by_ip(unw_space *space, uint64_t ip, char *name, size_t capacity,
                                   uint64_t *offset, void *arg) {
    if (capacity)
        name[0] = 0;
    return space->accessors.get_proc_name
               ? space->accessors.get_proc_name(space, ip, name, capacity, offset, arg)
               : -UNW_ENOINFO;
}
UNW_EXPORT(get_proc_name_by_ip);

static int unw_get_elf_filename_by_ip(unw_space *space, uint64_t ip, char *name, size_t capacity,
                                      uint64_t *offset, void *arg) {
    if (capacity)
        name[0] = 0;
    /* Only a program that was built for 1.8 makes this call, so its table has the member. */
    const unw_later_accessors *later = &space->later;
    return later->get_elf_filename ? later->get_elf_filename(space, ip, name, capacity, offset, arg)
                                   : -UNW_ENOINFO;
}
UNW_EXPORT(get_elf_filename_by_ip);

static int unw_get_elf_filename(unw_cursor *cursor, char *name, size_t capacity, uint64_t *offset) {
    uint64_t address = standin_lookup_address(cursor);
    int result =
        unw_get_elf_filename_by_ip(cursor->space, address, name, capacity, offset, cursor->arg);
    if (offset && !result)
        *offset += bks_cursor_pc(&cursor->walk) - address;
    return result;
}
UNW_EXPORT(get_elf_filename);

/* As in libunwind, only the start of a lazy entry: jmp *slot; push $index; jmp header. */
static int unw_is_plt_entry(unw_cursor *cursor) {
    enum { PUSH_AT = 6, JUMP_AT = 11 };
    uint8_t code[JUMP_AT + 1];
    return read_code(cursor, bks_cursor_pc(&cursor->walk), code, sizeof code) && code[0] == 0xff &&
           code[1] == 0x25 && code[PUSH_AT] == 0x68 && code[JUMP_AT] == 0xe9;
}
UNW_EXPORT(is_plt_entry);

/* Callers rely on libunwind's habit of describing code without a table as a one-byte procedure. */
static int unw_get_proc_info(unw_cursor *cursor, unw_proc_info *info) {
    uint64_t pc = bks_cursor_pc(&cursor->walk);
    if (standin_find_proc_info(cursor->space, standin_lookup_address(cursor), info, cursor->arg) <
        0)
        *info = (unw_proc_info){.start_ip = pc, .end_ip = pc + 1};
    return 0;
}
UNW_EXPORT(get_proc_info);

/* A register state is opaque to the caller, so ours only says which row is meant. */
typedef struct register_state {
    uint64_t start, end;
} register_state;

static int unw_reg_states_iterate(unw_cursor *cursor, unw_state_visitor visitor, void *token) {
    bks_procedure whole;
    int result = find_procedure(cursor, standin_lookup_address(cursor), &whole);
    for (uint64_t address = whole.start; result >= 0 && address < whole.end;) {
        bks_procedure here;
        result = find_procedure(cursor, address, &here);
        if (result < 0)
            break;
        register_state state = {address, here.row_end};
        result = visitor(token, &state, sizeof state, address, here.row_end);
        address = here.row_end;
    }
    return result < 0 ? result : 0;
}
UNW_EXPORT(reg_states_iterate);

static int unw_apply_reg_state(unw_cursor *cursor, const register_state *state) {
    uint64_t address = standin_lookup_address(cursor);
    if (state->start <= address && address < state->end)
        return unw_step(cursor);
    bks_registers registers = {0};
    for (int number = 0; number < UNW_REG_COUNT; number++)
        if (unw_get_reg(cursor, number, &registers.value[number]) == 0)
            registers.known |= UINT64_C(1) << number;
    registers.value[UNW_REG_IP] = state->start;
    unw_cursor moved = *cursor;
    bks_cursor_init(&moved.walk, bks_cursor_target(&cursor->walk), &registers, BKS_WALK_GUESS);
    int result = unw_step(&moved);
    if (result > 0)
        *cursor = moved;
    return result;
}
UNW_EXPORT(apply_reg_state);
