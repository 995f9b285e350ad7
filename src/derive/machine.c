#include "derive/machine.h"

/* A smaller constant is never kept for long as a frame's size, and would only make loops differ. */
enum { LASTING_CONSTANT = 4096, LARGEST_OFFSET = 1 << 30, WORD = 8 };

static const bks_value unknown = {0};

static void init(bks_machine *m, const bks_cpu *cpu, uint64_t known) {
    *m = (bks_machine){.cpu = cpu, .known = known & ~BKS_BIT(cpu->pc), .compared = BKS_NO_SLOT};
    for (unsigned slot = 0; slot < BKS_SLOT_COUNT; slot++)
        m->values[slot] = bks_sum(slot, 0);
}

void bks_machine_init_at_entry(bks_machine *m, const bks_cpu *cpu) {
    init(m, cpu, bks_callers_slots(cpu) | BKS_BIT(cpu->sp));
    m->is_from_entry = true;
    if (cpu->call_push) /* at offset 0, where the bounds of the stores begin */
        m->stores[m->store_count++] = (bks_store){bks_sum(cpu->sp, 0), bks_sum(cpu->pc, 0)};
}

void bks_machine_init_anywhere(bks_machine *m, const bks_cpu *cpu) {
    init(m, cpu, (BKS_BIT(cpu->general_count) - 1) | cpu->preserved);
}

static uint64_t bit_of(unsigned slot) { return slot < BKS_SLOT_COUNT ? BKS_BIT(slot) : 0; }

static bks_value plus(bks_value value, int64_t distance) {
    if (!distance)
        return value;
    int64_t sum = (int64_t)((uint64_t)value.offset + (uint64_t)distance);
    if (value.kind == BKS_VALUE_UNKNOWN || value.kind == BKS_VALUE_LOADED ||
        sum < -LARGEST_OFFSET || sum > LARGEST_OFFSET)
        return unknown;
    value.offset = (int32_t)sum;
    return value;
}

static bks_value constant(int64_t number) {
    return plus((bks_value){0, BKS_VALUE_CONSTANT, 0}, number);
}

static bool counts_from(bks_value value, unsigned base) {
    return value.kind >= BKS_VALUE_SUM && value.base == base;
}

static bool is_callers(const bks_machine *m, bks_value value) {
    return value.kind == BKS_VALUE_SUM && !value.offset &&
           (bks_callers_slots(m->cpu) & BKS_BIT(value.base));
}

static void forget(bks_machine *m, uint64_t slots) {
    m->touched |= m->known & slots;
    m->known &= ~slots;
}

static void add_store(bks_machine *m, bks_value address, bks_value value) {
    if (!m->store_count || address.offset < m->lowest_store)
        m->lowest_store = address.offset;
    if (!m->store_count || address.offset > m->highest_store)
        m->highest_store = address.offset;
    m->stores[m->store_count++] = (bks_store){address, value};
    m->touched = UINT64_MAX;
}

static void drop_store(bks_machine *m, size_t index) {
    m->touched = UINT64_MAX;
    m->store_count--;
    for (size_t i = index; i < m->store_count; i++)
        m->stores[i] = m->stores[i + 1];
}

static inline void drop_stores_between(bks_machine *m, unsigned base, int64_t low, int64_t high) {
    if (high <= m->lowest_store || low > m->highest_store)
        return;
    for (size_t i = m->store_count; i-- > 0;) {
        bks_value address = m->stores[i].address;
        if (address.base == base && address.offset >= low && address.offset < high)
            drop_store(m, i);
    }
}

/* A frame pointer into the stack as it was last moved is worth more than the SP. */
BKS_NOINLINE static void lose_stack(bks_machine *m, bks_value loaded, int64_t distance) {
    const bks_cpu *cpu = m->cpu;
    m->known &= ~BKS_BIT(cpu->sp);
    m->touched = UINT64_MAX;
    if (counts_from(bks_machine_get(m, cpu->fp), BKS_MOVED_STACK))
        return;
    for (uint64_t left = m->known; left; left &= left - 1)
        if (counts_from(m->values[bks_lowest_bit(left)], BKS_MOVED_STACK))
            m->known &= ~BKS_BIT(bks_lowest_bit(left));
    for (size_t i = m->store_count; i-- > 0;)
        if (counts_from(m->stores[i].address, BKS_MOVED_STACK) ||
            counts_from(m->stores[i].value, BKS_MOVED_STACK))
            drop_store(m, i);
    bool is_usable = loaded.kind == BKS_VALUE_LOADED && loaded.base != BKS_MOVED_STACK;
    m->moved_to = is_usable ? loaded : unknown;
    m->popped = unknown;
    m->values[cpu->sp] = plus(bks_sum(BKS_MOVED_STACK, 0), distance);
    if (m->values[cpu->sp].kind)
        m->known |= BKS_BIT(cpu->sp);
}

/* What lies below an SP that has risen may be overwritten at any moment. */
BKS_NOINLINE static void set_stack(bks_machine *m, bks_value value) {
    unsigned sp = m->cpu->sp;
    bks_value old = bks_machine_get(m, sp);
    if (!counts_from(old, value.base) || old.offset < value.offset)
        drop_stores_between(m, value.base, INT32_MIN, value.offset);
    if (counts_from(old, BKS_MOVED_STACK) && value.base != BKS_MOVED_STACK)
        drop_stores_between(m, BKS_MOVED_STACK, INT32_MIN, INT32_MAX);
    if (value.base == sp && value.offset > m->highest_sp)
        m->highest_sp = value.offset;
    m->values[sp] = value;
    m->known |= BKS_BIT(sp);
    m->touched |= BKS_BIT(sp);
}

static BKS_ALWAYS_INLINE void set(bks_machine *m, unsigned slot, bks_value value,
                                  int64_t distance) {
    if (slot >= BKS_SLOT_COUNT)
        return;
    bks_value sum = plus(value, distance);
    uint64_t bit = BKS_BIT(slot);
    if (slot == m->cpu->sp) {
        if (sum.kind == BKS_VALUE_SUM)
            set_stack(m, sum);
        else
            lose_stack(m, value, value.kind == BKS_VALUE_LOADED ? distance : 0);
        return;
    }
    if (!sum.kind) {
        forget(m, bit);
        return;
    }
    m->values[slot] = sum;
    m->known |= bit;
    m->touched |= bit;
    bool is_small = sum.kind == BKS_VALUE_CONSTANT && sum.offset < LASTING_CONSTANT;
    m->small = is_small ? m->small | bit : m->small & ~bit;
}

static inline const bks_store *find_store(const bks_machine *m, bks_value address) {
    if (address.offset < m->lowest_store || address.offset > m->highest_store)
        return NULL;
    for (const bks_store *s = m->stores; s < m->stores + m->store_count; s++)
        if (bks_same_value(s->address, address))
            return s;
    return NULL;
}

bks_value bks_machine_load(const bks_machine *m, bks_value address) {
    if (address.kind != BKS_VALUE_SUM)
        return unknown;
    const bks_store *found = find_store(m, address);
    if (!found && m->has_fp_distance && address.base == m->fp_slot)
        found = find_store(m, plus(bks_sum(m->cpu->sp, address.offset), m->fp_distance));
    if (found)
        return found->value;
    address.kind = BKS_VALUE_LOADED;
    return m->is_from_entry ? unknown : address;
}

static bool can_matter(const bks_machine *m, bks_value address, bks_value value, bool is_save) {
    bool is_moved = address.base == BKS_MOVED_STACK;
    if (m->is_from_entry && !is_moved && address.base != m->cpu->sp)
        return false;
    if (is_callers(m, value) || (is_save && !m->is_from_entry))
        return true;
    return is_moved && value.kind == BKS_VALUE_SUM && value.base == m->cpu->sp;
}

static void store(bks_machine *m, bks_value address, bks_value value, const bks_effect *e) {
    if (address.kind != BKS_VALUE_SUM)
        return;
    drop_stores_between(m, address.base, (int64_t)address.offset - WORD + 1,
                        (int64_t)address.offset + e->width);
    /* A frame that is built on the way, as after a tail call, holds nothing from before. */
    bool is_new_frame = address.base == m->cpu->sp && address.offset < m->highest_sp &&
                        (bks_callers_slots(m->cpu) & (bit_of(e->reg) | bit_of(e->second)));
    if (!can_matter(m, address, value, e->moved == m->cpu->sp || is_new_frame))
        return;
    /* Once a register has been loaded again, its old place may be put to other use. */
    if (is_callers(m, value) && (m->reloaded & BKS_BIT(value.base))) {
        m->reloaded &= ~BKS_BIT(value.base);
        for (size_t i = m->store_count; i-- > 0;)
            if (bks_same_value(m->stores[i].value, value))
                drop_store(m, i);
    }
    if (m->store_count < BKS_MAX_STORES)
        add_store(m, address, value);
}

/* Writes to vector registers are not followed, so one that is saved counts as in use. */
static void store_register(bks_machine *m, bks_value address, unsigned slot, const bks_effect *e) {
    store(m, address, bks_machine_get(m, slot), e);
    bool is_on_stack = address.base == m->cpu->sp || address.base == BKS_MOVED_STACK;
    if (slot >= m->cpu->general_count && slot < BKS_SLOT_COUNT && is_on_stack && m->is_from_entry)
        forget(m, BKS_BIT(slot));
}

static void load_register(bks_machine *m, unsigned slot, bks_value value) {
    if (slot < BKS_SLOT_COUNT && bks_same_value(value, bks_sum(slot, 0))) {
        m->reloaded |= BKS_BIT(slot);
        m->touched = UINT64_MAX;
    }
    set(m, slot, value, 0);
}

static void access(bks_machine *m, const bks_effect *e) {
    bks_value base = bks_machine_get(m, e->base);
    bks_value address = plus(base, e->offset);
    uint64_t loaded = e->kind == BKS_EFFECT_LOAD ? bit_of(e->reg) | bit_of(e->second) : 0;
    /* Most accesses are to the heap. */
    if (!base.kind && e->moved == BKS_NO_SLOT && !(loaded & bit_of(m->cpu->sp))) {
        forget(m, loaded);
        return;
    }
    if (e->kind == BKS_EFFECT_LOAD) {
        bks_value first = bks_machine_load(m, address);
        bks_value second = unknown;
        if (e->second != BKS_NO_SLOT)
            second = bks_machine_load(m, plus(address, e->width));
        set(m, e->moved, base, e->step);
        if (e->moved == m->cpu->sp)
            m->popped = first;
        load_register(m, e->reg, first);
        load_register(m, e->second, second);
        return;
    }
    if (e->kind == BKS_EFFECT_COPY) {
        store(m, address, bks_machine_load(m, plus(bks_machine_get(m, e->second), e->from)), e);
    } else {
        store_register(m, address, e->reg, e);
        if (e->second != BKS_NO_SLOT)
            store_register(m, plus(address, e->width), e->second, e);
    }
    set(m, e->moved, base, e->step);
}

static void add(bks_machine *m, const bks_effect *e) {
    bks_value amount = bks_machine_get(m, e->second);
    if (amount.kind != BKS_VALUE_CONSTANT)
        set(m, e->reg, unknown, 0);
    else
        set(m, e->reg, bks_machine_get(m, e->base),
            e->kind == BKS_EFFECT_ADD ? amount.offset : -amount.offset);
}

static void insert(bks_machine *m, const bks_effect *e) {
    bks_value low = bks_machine_get(m, e->reg);
    bool has_room = low.kind == BKS_VALUE_CONSTANT && low.offset >= 0 && low.offset <= UINT16_MAX;
    set(m, e->reg, has_room ? low : unknown, e->offset);
}

static void enter(bks_machine *m, const bks_effect *e) {
    const bks_cpu *cpu = m->cpu;
    bks_effect push = bks_effect_of(BKS_EFFECT_STORE, cpu->fp, cpu->sp, -WORD);
    push.moved = cpu->sp;
    push.step = -WORD;
    push.width = WORD;
    access(m, &push);
    set(m, cpu->fp, bks_machine_get(m, cpu->sp), 0);
    set(m, cpu->sp, bks_machine_get(m, cpu->sp), e->step);
}

static void call(bks_machine *m, const bks_effect *e) {
    const bks_cpu *cpu = m->cpu;
    bks_value sp = bks_machine_get(m, cpu->sp);
    forget(m, ~(cpu->preserved | BKS_BIT(cpu->sp) | bit_of(e->reg)));
    if (sp.kind)
        drop_stores_between(m, sp.base, INT32_MIN, sp.offset);
}

void bks_machine_step(bks_machine *m, const bks_effect *e) {
    if (e->kind != BKS_EFFECT_BRANCH)
        m->compared = BKS_NO_SLOT;
    switch (e->kind) {
    case BKS_EFFECT_SET:
        set(m, e->reg, e->base == BKS_NO_SLOT ? constant(0) : bks_machine_get(m, e->base),
            e->offset);
        break;
    case BKS_EFFECT_INSERT:
        insert(m, e);
        break;
    case BKS_EFFECT_ADD:
    case BKS_EFFECT_SUBTRACT:
        add(m, e);
        break;
    case BKS_EFFECT_COMPARE:
        m->compared = e->reg;
        break;
    case BKS_EFFECT_SIGN:
        m->signature = m->signature ? 0 : BKS_ROW_SIGNED | (e->offset ? BKS_ROW_B_KEY : 0);
        m->touched = UINT64_MAX;
        break;
    case BKS_EFFECT_STORE:
    case BKS_EFFECT_LOAD:
    case BKS_EFFECT_COPY:
        access(m, e);
        break;
    case BKS_EFFECT_ENTER:
        enter(m, e);
        break;
    case BKS_EFFECT_CALL:
    case BKS_EFFECT_INDIRECT_CALL:
        call(m, e);
        break;
    case BKS_EFFECT_JUMP:
    case BKS_EFFECT_BRANCH:
        m->known &= ~m->small;
        m->small = 0;
        break;
    default:
        break;
    }
    forget(m, e->written);
    if (e->written & BKS_BIT(m->cpu->sp))
        lose_stack(m, unknown, 0);
}

/* A loop that probes a large frame ends when the SP has reached a register. */
void bks_machine_branch(bks_machine *m, const bks_effect *branch, bool is_taken) {
    bks_value limit = bks_machine_get(m, m->compared);
    if (limit.kind == BKS_VALUE_SUM &&
        branch->condition == (is_taken ? BKS_IF_EQUAL : BKS_IF_UNEQUAL))
        set_stack(m, limit);
    m->compared = BKS_NO_SLOT;
}

static bool has_store(const bks_machine *m, const bks_store *wanted, size_t likely) {
    if (likely < m->store_count && !memcmp(&m->stores[likely], wanted, sizeof *wanted))
        return true;
    for (size_t i = 0; i < m->store_count; i++)
        if (!memcmp(&m->stores[i], wanted, sizeof *wanted))
            return true;
    return false;
}

bool bks_machine_meet(bks_machine *m, const bks_machine *other) {
    uint64_t known = m->known, reloaded = m->reloaded;
    size_t store_count = m->store_count;
    bool compares_alike = m->compared == other->compared || m->compared == BKS_NO_SLOT;
    m->known &= other->known;
    m->reloaded &= other->reloaded;
    if (!compares_alike)
        m->compared = BKS_NO_SLOT;
    if (m->signature != other->signature)
        m->known = m->store_count = 0;
    for (uint64_t left = m->known; left; left &= left - 1)
        if (!bks_same_value(m->values[bks_lowest_bit(left)], other->values[bks_lowest_bit(left)]))
            m->known &= ~BKS_BIT(bks_lowest_bit(left));
    for (size_t i = m->store_count; i-- > 0;)
        if (!has_store(other, &m->stores[i], i))
            drop_store(m, i);
    if (m->reloaded != reloaded || m->store_count != store_count)
        m->touched = UINT64_MAX;
    m->touched |= m->known ^ known;
    return m->known != known || m->reloaded != reloaded || m->store_count != store_count ||
           !compares_alike;
}

void bks_machine_keep_frame(bks_machine *m) {
    const bks_cpu *cpu = m->cpu;
    uint64_t kept = BKS_BIT(cpu->sp);
    if (bks_machine_is_linked(m))
        kept |= BKS_BIT(cpu->fp);
    else if (!counts_from(bks_machine_get(m, cpu->sp), cpu->sp))
        kept |= cpu->preserved;
    for (uint64_t left = m->known & bks_callers_slots(cpu); left; left &= left - 1)
        if (is_callers(m, m->values[bks_lowest_bit(left)]))
            kept |= BKS_BIT(bks_lowest_bit(left));
    for (const bks_store *s = m->stores; s < m->stores + m->store_count; s++)
        if (is_callers(m, s->value) && !(m->reloaded & BKS_BIT(s->value.base)) &&
            bks_same_value(bks_machine_get(m, s->value.base), s->value))
            kept &= ~BKS_BIT(s->value.base);
    m->known &= kept;
    m->compared = BKS_NO_SLOT;
}

bks_value bks_machine_destination(const bks_machine *m, const bks_effect *jump) {
    if (jump->reg != BKS_NO_SLOT)
        return bks_machine_get(m, jump->reg);
    return bks_machine_load(m, plus(bks_machine_get(m, jump->base), jump->offset));
}

bool bks_machine_is_linked(const bks_machine *m) {
    unsigned fp = m->cpu->fp;
    return bks_same_value(bks_machine_load(m, bks_machine_get(m, fp)), bks_sum(fp, 0));
}
