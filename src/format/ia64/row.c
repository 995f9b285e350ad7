/* Replays a function's records up to one instruction slot.
 *
 * A state says where each register is. A prologue pushes the state before it changes it, and an
 * epilogue pops one or more. A label keeps a whole stack of states, for a later region to copy. So
 * the states form a tree, in which each names the one beneath it.
 *
 * A prologue's records come in any order, and a register's time and place in separate ones. They
 * are gathered first, and take effect when the region ends. */
#include "format/ia64/ia64.h"
#include "format/ia64/records.h"

typedef bks_ia64_record record;

enum { MAX_STATES = 64, LABEL_COUNT = 256, B_COUNT = 8 };
enum { WORD = 8, FLOAT_SIZE = 16 };
/* priunat has one time and place for a register, and another for memory. */
enum { PRIUNAT_IN_MEMORY = BKS_IA64_NAMED_COUNT, SAVE_COUNT };
enum { ABI_SVR4 = 0, ABI_LINUX = 3 };

/* It has no padding, since states are compared. */
typedef struct state {
    bks_rule rules[BKS_IA64_NAMED_COUNT]; /* that of the SP gives the previous SP */
    uint32_t marker;
    uint32_t beneath; /* an index into `kept` */
} state;

typedef struct save {
    bks_rule rule;
    uint64_t time;
    bool is_placed, is_timed;
} save;

typedef struct region {
    bool is_prologue;
    uint64_t start, length;
    uint64_t changed_at[BKS_IA64_NAMED_COUNT]; /* by an X record */
    /* A body's */
    uint64_t pops;
    bool is_past_epilogue;
    /* A prologue's */
    save saves[SAVE_COUNT];
    uint64_t next_register, spill_end;
    uint32_t grouped[BKS_IA64_MASK_COUNT], spilled[BKS_IA64_MASK_COUNT];
    bks_span times;
} region;

typedef struct machine {
    uint64_t target, until; /* the row holds from the first slot to before the second */
    const uint64_t *predicates;
    unsigned link;
    uint64_t unsure;
    state now;
    region region;
    state kept[MAX_STATES + 1]; /* the first is that at the function's entry */
    uint32_t last_kept, last_labelled, last_used;
    uint64_t labels[LABEL_COUNT]; /* each at its number modulo the count */
    uint8_t labelled[LABEL_COUNT];
    bks_status status;
    const char *problem;
} machine;

static void refuse(machine *m, bks_status status, const char *problem) {
    m->status = status;
    m->problem = problem;
}

/* BKS_NO_SLOT for a floating-point register, which no row follows. */
static unsigned slot_of(machine *m, unsigned reg) {
    static const uint8_t special[] = {BKS_IA64_PR,   BKS_IA64_SP,   BKS_IA64_PRIUNAT,
                                      BKS_IA64_IP,   BKS_IA64_BSP,  BKS_IA64_BSPSTORE,
                                      BKS_IA64_RNAT, BKS_IA64_UNAT, BKS_IA64_FPSR,
                                      BKS_IA64_CFM,  BKS_IA64_LC};
    if (reg >= BKS_AB_CLASS)
        return special[reg - BKS_AB_CLASS];
    if (reg >= BKS_AB_R + 4 && reg <= BKS_AB_R + 7)
        return BKS_IA64_R4 + reg - 4;
    if (reg >= BKS_AB_B + 1 && reg <= BKS_AB_B + 5)
        return BKS_IA64_B0 + reg - BKS_AB_B;
    if ((reg & BKS_AB_CLASS) != BKS_AB_F)
        refuse(m, BKS_ERROR_MALFORMED, "an unwind record saves a scratch register");
    return BKS_NO_SLOT;
}

static bks_rule at_offset(machine *m, bks_rule_kind kind, uint64_t offset) {
    if (offset + BKS_BIT(31) > UINT32_MAX)
        refuse(m, BKS_ERROR_LIMIT, "an unwind record has an offset of over 2 GiB");
    return bks_rule_of(kind, BKS_IA64_SP, (int32_t)offset);
}

static bks_rule rule_for(machine *m, bks_ia64_place place, uint64_t where) {
    switch (place) {
    case BKS_IA64_IN_R:
    case BKS_IA64_IN_B: {
        bool is_branch = place == BKS_IA64_IN_B;
        if (where < (is_branch ? B_COUNT : BKS_IA64_GENERAL_COUNT))
            return bks_rule_of(BKS_RULE_REGISTER,
                               (is_branch ? BKS_IA64_B0 : BKS_IA64_GENERAL) + (unsigned)where, 0);
        refuse(m, BKS_ERROR_MALFORMED, "an unwind record names a register that does not exist");
        break;
    }
    case BKS_IA64_AT_SP:
        return at_offset(m, BKS_RULE_AT_REGISTER, where);
    case BKS_IA64_AT_PSP:
        return at_offset(m, BKS_RULE_AT_CFA, BKS_IA64_SCRATCH_AREA - where);
    case BKS_IA64_RESTORED:
        return bks_rule_of(BKS_RULE_SAME, 0, 0);
    default:
        break;
    }
    return bks_rule_of(BKS_RULE_UNDEFINED, 0, 0);
}

/* Whether the instruction at `time` in the region has run. A later time means its last. */
static bool has_run(machine *m, uint64_t time) {
    uint64_t after = m->region.start + (time < m->region.length ? time + 1 : m->region.length);
    if (after > m->target)
        m->until = bks_min(m->until, after);
    return after <= m->target;
}

static void place(machine *m, unsigned slot, bks_rule rule) {
    m->region.saves[slot].rule = rule;
    m->region.saves[slot].is_placed = true;
}

static void set_time(machine *m, unsigned slot, uint64_t time) {
    m->region.saves[slot].time = time;
    m->region.saves[slot].is_timed = true;
}

static unsigned save_of(machine *m, const record *each) {
    bool is_second = each->reg == BKS_AB_PRIUNAT && each->place != BKS_IA64_IN_R;
    return is_second ? PRIUNAT_IN_MEMORY : slot_of(m, each->reg);
}

static unsigned grouped_slot(unsigned mask_index, unsigned number) {
    return mask_index == BKS_IA64_R_MASK ? BKS_IA64_R4 + number - 4 : BKS_IA64_B0 + number;
}

static void add_group(machine *m, const record *each) {
    uint64_t next = each->where;
    for (unsigned i = 0; i < BKS_IA64_MASK_COUNT; i++) {
        m->region.grouped[i] |= each->masks[i];
        if (each->place == BKS_IA64_IN_SPILL_AREA)
            m->region.spilled[i] |= each->masks[i];
        else
            for (uint32_t left = each->masks[i]; left; left &= left - 1)
                place(m, grouped_slot(i, bks_lowest_bit(left)), rule_for(m, BKS_IA64_IN_R, next++));
    }
}

static uint64_t spilled_size(const region *r, unsigned index) {
    uint64_t size = 0;
    for (uint32_t left = r->spilled[index]; left; left &= left - 1)
        size += index == BKS_IA64_F_MASK ? FLOAT_SIZE : WORD;
    return size;
}

/* Where a function stores its variable arguments above the area, gcc gives the area's start in
 * place of its end. No record tells which of the two is meant. */
static bool may_be_start_of_area(const region *r) {
    enum { MOST_ARGUMENTS = 8 * WORD };
    uint64_t size = 0;
    for (unsigned i = 0; i < BKS_IA64_MASK_COUNT; i++)
        size += spilled_size(r, i);
    return r->spill_end > size && r->spill_end - size <= MOST_ARGUMENTS;
}

/* From its end down: floating-point, branch and general registers, each class the highest first. */
static void lay_out_spill_area(machine *m) {
    enum { HIGHEST = 7 };
    bool is_lost = may_be_start_of_area(&m->region);
    uint64_t below = m->region.spill_end + spilled_size(&m->region, BKS_IA64_F_MASK);
    for (unsigned i = BKS_IA64_B_MASK; i >= BKS_IA64_R_MASK; i--) {
        for (unsigned number = HIGHEST; number > 0; number--) {
            if (!(m->region.spilled[i] & BKS_BIT(number)))
                continue;
            below += WORD;
            place(m, grouped_slot(i, number),
                  is_lost ? bks_rule_of(BKS_RULE_UNDEFINED, 0, 0)
                          : rule_for(m, BKS_IA64_AT_PSP, below));
        }
    }
}

/* The spill mask tells when a class has its next register saved, but not which that is. */
static void time_the_group(machine *m, unsigned index) {
    const region *r = &m->region;
    uint32_t left = r->grouped[index];
    uint64_t slots = 0;
    uint64_t saved = 0;
    for (uint64_t time = 0; left && r->times.size && time < r->length; time++) {
        if (bks_ia64_spilled_at(r->times, time) != index + 1)
            continue;
        unsigned slot = grouped_slot(index, bks_lowest_bit(left));
        left &= left - 1;
        set_time(m, slot, time);
        slots |= BKS_BIT(slot);
        saved |= has_run(m, time) ? BKS_BIT(slot) : 0;
    }
    if (saved && saved != slots)
        m->unsure |= slots;
}

/* Those that have a time and no place take the next general registers, in this order. */
static const uint8_t default_order[] = {BKS_IA64_IP,   BKS_IA64_CFM,    BKS_IA64_SP,
                                        BKS_IA64_PR,   BKS_IA64_UNAT,   BKS_IA64_LC,
                                        BKS_IA64_FPSR, BKS_IA64_PRIUNAT};

static void place_in_next_register(machine *m, unsigned slot) {
    place(m, slot, rule_for(m, BKS_IA64_IN_R, m->region.next_register++));
}

static void change(machine *m, unsigned slot, bks_rule rule, uint64_t time) {
    if (time < m->region.changed_at[slot])
        return;
    m->region.changed_at[slot] = time;
    m->now.rules[slot] = rule;
}

static void finish_prologue(machine *m) {
    const save *saves = m->region.saves;
    for (size_t i = 0; i < sizeof default_order; i++)
        if (saves[default_order[i]].is_timed && !saves[default_order[i]].is_placed)
            place_in_next_register(m, default_order[i]);
    lay_out_spill_area(m);
    time_the_group(m, BKS_IA64_R_MASK);
    time_the_group(m, BKS_IA64_B_MASK);
    for (unsigned i = 0; i < SAVE_COUNT; i++) {
        uint64_t time = saves[i].is_timed ? saves[i].time : m->region.length;
        /* A time alone leaves the register lost. */
        if ((saves[i].is_placed || saves[i].is_timed) && has_run(m, time))
            change(m, i == PRIUNAT_IN_MEMORY ? BKS_IA64_PRIUNAT : i, saves[i].rule, time);
    }
}

static uint32_t keep(machine *m) {
    if (m->last_kept == MAX_STATES) {
        refuse(m, BKS_ERROR_LIMIT, "the unwind information keeps over 64 states");
        return 0;
    }
    m->kept[++m->last_kept] = m->now;
    return m->last_kept;
}

/* Frees the states that neither this one nor a label leads to. */
static void go_back_to(machine *m, uint32_t index) {
    m->now = m->kept[index];
    m->last_kept = (uint32_t)bks_max(m->last_labelled, m->now.beneath);
}

static uint32_t state_after_pops(const machine *m) {
    uint32_t index = m->now.beneath;
    for (uint64_t left = m->region.pops - 1; left && index; left--)
        index = m->kept[index].beneath;
    return index;
}

/* Once the SP is restored, so is all that was saved in the frame that it gave up. */
static void leave_frame(machine *m) {
    const state *outer = &m->kept[state_after_pops(m)];
    for (unsigned slot = 0; slot < BKS_IA64_NAMED_COUNT; slot++) {
        bks_rule rule = m->now.rules[slot];
        if (slot == BKS_IA64_SP || rule.kind == BKS_RULE_AT_REGISTER ||
            (rule.kind == BKS_RULE_AT_CFA && rule.offset < 0))
            m->now.rules[slot] = outer->rules[slot];
    }
    m->now.marker = outer->marker;
}

/* Compilers label the same state anew before each of a function's epilogues. */
static void label(machine *m, uint64_t number) {
    if (!m->last_used || memcmp(&m->kept[m->last_used], &m->now, sizeof m->now) != 0)
        m->last_labelled = m->last_used = keep(m);
    m->labels[number % LABEL_COUNT] = number;
    m->labelled[number % LABEL_COUNT] = (uint8_t)m->last_used;
}

static void copy(machine *m, uint64_t number) {
    size_t at = number % LABEL_COUNT;
    if (!m->labelled[at]) {
        refuse(m, BKS_ERROR_MALFORMED, "an unwind record copies a state that was never labelled");
    } else if (m->labels[at] != number) {
        refuse(m, BKS_ERROR_LIMIT, "an unwind record copies a state not among the last 256 labels");
    } else {
        m->last_used = m->labelled[at];
        go_back_to(m, m->last_used);
        memset(m->region.changed_at, 0, sizeof m->region.changed_at);
    }
}

static void begin_region(machine *m, const record *header) {
    if (m->region.pops)
        go_back_to(m, state_after_pops(m));
    m->region = (region){.is_prologue = header->kind == BKS_IA64_PROLOGUE,
                         .start = m->region.start + m->region.length,
                         .length = header->count,
                         .next_register = header->where};
    if (!m->region.is_prologue)
        return;
    m->now.beneath = keep(m);
    for (unsigned i = 0; i < 4; i++)
        if (header->first_saves & 8 >> i)
            place_in_next_register(m, default_order[i]);
}

static void spill(machine *m, const record *each) {
    unsigned slot = slot_of(m, each->reg);
    if (slot == BKS_NO_SLOT || !has_run(m, each->time))
        return;
    if (each->predicate && !m->predicates)
        change(m, slot, bks_rule_of(BKS_RULE_UNDEFINED, 0, 0), each->time);
    else if (!each->predicate || (*m->predicates & BKS_BIT(each->predicate)))
        change(m, slot, rule_for(m, each->place, each->where), each->time);
}

static void mark(machine *m, const record *each) {
    if (each->context == 's' && (each->abi == ABI_LINUX || each->abi == ABI_SVR4))
        m->now.marker = BKS_IA64_SIGNAL;
    else if (each->context == 'i' && each->abi == ABI_LINUX)
        m->now.marker = BKS_IA64_INTERRUPTION;
    else
        refuse(m, BKS_ERROR_UNSUPPORTED, "the frame has the ABI marker of another system");
}

static void apply(machine *m, const record *each) {
    region *r = &m->region;
    switch (each->kind) {
    case BKS_IA64_PROLOGUE:
    case BKS_IA64_BODY:
        begin_region(m, each);
        break;
    case BKS_IA64_FIXED_FRAME:
        place(m, BKS_IA64_SP, at_offset(m, BKS_RULE_REGISTER, each->count));
        set_time(m, BKS_IA64_SP, each->time);
        break;
    case BKS_IA64_WHEN:
        set_time(m, save_of(m, each), each->time);
        break;
    case BKS_IA64_WHERE:
        place(m, save_of(m, each), rule_for(m, each->place, each->where));
        break;
    case BKS_IA64_GROUP:
        add_group(m, each);
        break;
    case BKS_IA64_SPILL_MASK:
        r->times = each->times;
        break;
    case BKS_IA64_SPILL_BASE:
        r->spill_end = each->where;
        break;
    case BKS_IA64_LINK:
        m->link = rule_for(m, BKS_IA64_IN_B, each->where).source;
        break;
    case BKS_IA64_ABI:
        mark(m, each);
        break;
    case BKS_IA64_LABEL:
        label(m, each->count);
        break;
    case BKS_IA64_COPY:
        copy(m, each->count);
        break;
    case BKS_IA64_EPILOGUE:
        r->pops = bks_min(each->count, MAX_STATES) + 1;
        r->is_past_epilogue = each->time >= r->length || has_run(m, r->length - 1 - each->time);
        break;
    case BKS_IA64_SPILL:
        spill(m, each);
        break;
    }
}

static bks_status run(machine *m, const bks_ia64_entry *entry, bks_fault *fault) {
    bks_ia64_records from = {.bytes = bks_reader_over(entry->records)};
    for (;;) {
        record each;
        size_t position = from.bytes.position;
        bks_status status = bks_ia64_next_record(&from, &each, fault);
        if (status != BKS_OK && status != BKS_END)
            return bks_fault_set(fault, status, fault->what, entry->records_address + position);
        bool is_last = status == BKS_END;
        if (is_last || each.kind == BKS_IA64_PROLOGUE || each.kind == BKS_IA64_BODY) {
            if (m->region.is_prologue)
                finish_prologue(m);
            is_last |= !has_run(m, m->region.length);
        }
        if (!is_last && m->status == BKS_OK)
            apply(m, &each);
        if (m->status != BKS_OK)
            return bks_fault_set(fault, m->status, m->problem, entry->records_address + position);
        if (is_last)
            return BKS_OK;
    }
}

static void init(machine *m, uint64_t target, const uint64_t *predicates) {
    m->target = target;
    m->until = UINT64_MAX;
    m->predicates = predicates;
    m->link = BKS_IA64_B0;
    m->unsure = 0;
    m->now = (state){0};
    for (unsigned slot = 0; slot < BKS_IA64_NAMED_COUNT; slot++)
        m->now.rules[slot] = bks_rule_of(BKS_RULE_SAME, 0, 0);
    m->kept[0] = m->now;
    m->region = (region){0};
    m->last_kept = m->last_labelled = m->last_used = 0;
    memset(m->labelled, 0, sizeof m->labelled);
    m->status = BKS_OK;
}

static bks_rule or_register(bks_rule rule, unsigned slot) {
    return rule.kind == BKS_RULE_SAME ? bks_rule_of(BKS_RULE_REGISTER, slot, 0) : rule;
}

static bks_rule untimed(const machine *m, unsigned slot) {
    const save *planned = &m->region.saves[slot];
    return planned->is_timed ? bks_rule_of(BKS_RULE_UNDEFINED, 0, 0) : planned->rule;
}

static void make_row(const machine *m, bks_row *row) {
    const bks_rule *rules = m->now.rules;
    row->cfa = or_register(rules[BKS_IA64_SP], BKS_IA64_SP);
    for (unsigned slot = 0; slot < BKS_IA64_NAMED_COUNT; slot++)
        if (slot != BKS_IA64_SP && rules[slot].kind != BKS_RULE_SAME)
            bks_row_set(row, slot, rules[slot]);
    bks_row_set(row, BKS_IA64_IP, or_register(rules[BKS_IA64_IP], m->link));
    bks_row_set(row, BKS_IA64_CFM, or_register(rules[BKS_IA64_CFM], BKS_IA64_PFS));
    if (m->now.marker != BKS_IA64_CALLED)
        row->flags = BKS_ROW_SIGNAL;
}

bks_status bks_ia64_row(const bks_ia64_entry *entry, uint64_t ip, const uint64_t *predicates,
                        bks_row *row, bks_ia64_remarks *remarks, bks_fault *fault) {
    enum { SIZE = BKS_IA64_BUNDLE_SIZE, SLOTS = BKS_IA64_BUNDLE_SLOTS };
    if (ip % SIZE >= SLOTS)
        return bks_fault_set(fault, BKS_ERROR_MALFORMED, "the IP names no slot of its bundle", ip);
    machine m;
    init(&m, (ip - entry->start) / SIZE * SLOTS + ip % SIZE, predicates);
    BKS_TRY(run(&m, entry, fault));
    if (m.region.is_past_epilogue)
        leave_frame(&m);
    if (m.now.rules[BKS_IA64_SP].kind == BKS_RULE_AT_CFA)
        return bks_fault_set(fault, BKS_ERROR_MALFORMED,
                             "the previous SP is saved relative to itself", entry->records_address);
    bks_row_init(row, &bks_cpu_ia64, ip);
    row->end = entry->end;
    if (m.until / SLOTS <= (entry->end - entry->start) / SIZE)
        row->end = bks_min(row->end, entry->start + m.until / SLOTS * SIZE + m.until % SLOTS);
    make_row(&m, row);
    *remarks = (bks_ia64_remarks){(bks_ia64_marker)m.now.marker, m.unsure, untimed(&m, BKS_IA64_IP),
                                  untimed(&m, BKS_IA64_CFM)};
    return BKS_OK;
}
