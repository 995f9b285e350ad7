#include "profile/event.h"

#include "arch/cpu.h"

enum {
    RECORD_MMAP = 1,
    RECORD_LOST = 2,
    RECORD_COMM = 3,
    RECORD_EXIT = 4,
    RECORD_FORK = 7,
    RECORD_SAMPLE = 9,
    RECORD_MMAP2 = 10,
    RECORD_LOST_SAMPLES = 13,
    RECORD_SWITCH = 14
};

enum {
    FIELD_IP = 1 << 0,
    FIELD_TID = 1 << 1,
    FIELD_TIME = 1 << 2,
    FIELD_ADDR = 1 << 3,
    FIELD_READ = 1 << 4,
    FIELD_CALLCHAIN = 1 << 5,
    FIELD_ID = 1 << 6,
    FIELD_CPU = 1 << 7,
    FIELD_PERIOD = 1 << 8,
    FIELD_STREAM_ID = 1 << 9,
    FIELD_RAW = 1 << 10,
    FIELD_BRANCH_STACK = 1 << 11,
    FIELD_REGS_USER = 1 << 12,
    FIELD_STACK_USER = 1 << 13,
    FIELD_IDENTIFIER = 1 << 16,
    TRAILER_FIELDS =
        FIELD_TID | FIELD_TIME | FIELD_ID | FIELD_STREAM_ID | FIELD_CPU | FIELD_IDENTIFIER
};

/* One bit of `misc` has a meaning for each type of record. */
enum {
    MISC_MODE = 7,
    MODE_KERNEL = 1,
    MODE_USER = 2,
    MISC_MMAP_DATA = 1 << 13,
    MISC_COMM_EXEC = 1 << 13,
    MISC_FORK_EXEC = 1 << 13,
    MISC_SWITCH_OUT = 1 << 13,
    MISC_MMAP_BUILD_ID = 1 << 14
};

enum { TYPE_SOFTWARE = 1, CPU_CLOCK = 0, TASK_CLOCK = 1, DUMMY = 9 };
enum { WORD = 8 };

typedef struct attributes {
    uint32_t type, size;
    uint64_t config, period, sample_type, read_format, flags;
    uint32_t wakeup, breakpoint_type;
    uint64_t config1, config2, branch_sample_type, sample_regs_user;
    uint32_t sample_stack_user, clock;
} attributes;

event_layout event_layout_of(bks_span bytes) {
    enum { FREQ = 1 << 10, SAMPLE_ID_ALL = 1 << 18, NO_USER_CHAIN = 1 << 22 };
    enum { USE_CLOCKID = 1 << 25, MONOTONIC = 1, COPY = FIELD_REGS_USER | FIELD_STACK_USER };
    attributes given = {0};
    (void)bks_span_copy(bytes, 0, &given, bks_min(bytes.size, sizeof given));
    bool has_chain = (given.sample_type & FIELD_CALLCHAIN) && !(given.flags & NO_USER_CHAIN);
    return (event_layout){.type = given.type,
                          .config = given.config,
                          .period = given.flags & FREQ ? 0 : given.period,
                          .stack_size = given.sample_stack_user,
                          .fields = given.sample_type,
                          .read_format = given.read_format,
                          .branch_format = given.branch_sample_type,
                          .register_mask = given.sample_regs_user,
                          .has_trailer = given.flags & SAMPLE_ID_ALL,
                          .has_stacks = has_chain || (given.sample_type & COPY) == COPY,
                          .is_monotonic = (given.flags & USE_CLOCKID) && given.clock == MONOTONIC};
}

bool event_layout_is_clock(const event_layout *layout) {
    return layout->type == TYPE_SOFTWARE &&
           (layout->config == CPU_CLOCK || layout->config == TASK_CLOCK);
}

bool event_layout_is_dummy(const event_layout *layout) {
    return layout->type == TYPE_SOFTWARE && layout->config == DUMMY;
}

/* The DWARF number of the register at a bit of the mask, or BKS_NO_SLOT. */
static unsigned register_at(bks_arch arch, unsigned bit) {
    enum { X86_FIRST_NEW = 16, X86_NEW_COUNT = 8 };
    static const uint8_t x86_old[] = {BKS_X86_RAX, BKS_X86_RBX, BKS_X86_RCX,
                                      BKS_X86_RDX, BKS_X86_RSI, BKS_X86_RDI,
                                      BKS_X86_RBP, BKS_X86_RSP, BKS_X86_RIP};
    if (arch == BKS_ARCH_AARCH64)
        return bit <= BKS_ARM_PC ? bit : BKS_NO_SLOT;
    if (bit < BKS_COUNT(x86_old))
        return x86_old[bit];
    return bit - X86_FIRST_NEW < X86_NEW_COUNT ? BKS_X86_R8 + bit - X86_FIRST_NEW : BKS_NO_SLOT;
}

uint64_t event_register_mask(bks_arch arch) {
    uint64_t mask = 0;
    for (unsigned bit = 0; bit < 64; bit++)
        if (register_at(arch, bit) != BKS_NO_SLOT)
            mask |= BKS_BIT(bit);
    return mask;
}

/* The bytes of one word for each bit that is set. */
static uint64_t size_of_words(uint64_t bits) {
    uint64_t size = 0;
    for (; bits; bits &= bits - 1)
        size += WORD;
    return size;
}

static uint64_t read_if(bks_reader *reader, uint64_t is_there) {
    return is_there ? bks_read_u64(reader) : 0;
}

static bks_span read_array(bks_reader *reader, uint64_t count, uint64_t item_size) {
    return bks_read_span(reader, bks_min(count, UINT32_MAX) * item_size);
}

static void read_thread(bks_reader *reader, event *e) {
    e->pid = bks_read_u32(reader);
    e->tid = bks_read_u32(reader);
}

static void skip_counters(bks_reader *reader, uint64_t format) {
    enum { TIMES = 1 | 2, GROUP = 8, PER_VALUE = 4 | 16 };
    uint64_t count = format & GROUP ? bks_read_u64(reader) : 1;
    bks_reader_skip(reader, size_of_words(format & TIMES));
    (void)read_array(reader, count, WORD + size_of_words(format & PER_VALUE));
}

static void skip_branches(bks_reader *reader, uint64_t format) {
    enum { HW_INDEX = 1 << 17, COUNTERS = 1 << 19, ENTRY_SIZE = 3 * WORD };
    uint64_t count = bks_read_u64(reader);
    (void)read_if(reader, format & HW_INDEX);
    (void)read_array(reader, count, ENTRY_SIZE + size_of_words(format & COUNTERS));
}

static void read_registers(bks_reader *reader, const event_layout *layout, event *e) {
    enum { ABI_64 = 2 };
    uint64_t abi = bks_read_u64(reader);
    e->has_user_mode = abi != 0;
    for (uint64_t left = abi ? layout->register_mask : 0; left; left &= left - 1) {
        unsigned number = register_at(layout->arch, bks_lowest_bit(left));
        uint64_t value = bks_read_u64(reader);
        if (number != BKS_NO_SLOT && abi == ABI_64) {
            e->registers.value[number] = value;
            e->registers.known |= BKS_BIT(number);
        }
    }
}

static void read_sample(bks_reader *reader, const event_layout *layout, event *e) {
    uint64_t fields = layout->fields;
    (void)read_if(reader, fields & FIELD_IDENTIFIER);
    e->pc = read_if(reader, fields & FIELD_IP);
    if (fields & FIELD_TID)
        read_thread(reader, e);
    e->time = read_if(reader, fields & FIELD_TIME);
    bks_reader_skip(reader,
                    size_of_words(fields & (FIELD_ADDR | FIELD_ID | FIELD_STREAM_ID | FIELD_CPU)));
    e->count = fields & FIELD_PERIOD ? bks_read_u64(reader) : layout->period;
    if (fields & FIELD_READ)
        skip_counters(reader, layout->read_format);
    if (fields & FIELD_CALLCHAIN)
        e->chain = read_array(reader, bks_read_u64(reader), WORD);
    if (fields & FIELD_RAW)
        bks_reader_skip(reader, bks_read_u32(reader));
    if (fields & FIELD_BRANCH_STACK)
        skip_branches(reader, layout->branch_format);
    if (fields & FIELD_REGS_USER)
        read_registers(reader, layout, e);
    if (fields & FIELD_STACK_USER)
        e->stack = bks_read_span(reader, bks_read_u64(reader));
    if (e->stack.size) /* only so much of the room was filled */
        e->stack.size = bks_min(e->stack.size, bks_read_u64(reader));
}

static void read_identity(bks_reader *reader, uint16_t misc, bks_mapping *mapping) {
    enum { SIZE = 24, INODE_AT = 8, ID_AT = 4, MAP_IS_SHARED = 1 };
    bks_span identity = bks_read_span(reader, SIZE);
    if (identity.size && (misc & MISC_MMAP_BUILD_ID)) {
        mapping->build_id = identity.data + ID_AT;
        mapping->build_id_size = (uint32_t)bks_min(identity.data[0], SIZE - ID_AT);
    } else {
        (void)bks_span_copy(identity, INODE_AT, &mapping->inode, sizeof mapping->inode);
    }
    (void)bks_read_u32(reader); /* the protection */
    if (bks_read_u32(reader) & MAP_IS_SHARED)
        mapping->flags |= BKS_MAPPING_SHARED;
}

static event_kind read_mapping(bks_reader *reader, record_header header, event *e) {
    bks_mapping *mapping = &e->mapping;
    read_thread(reader, e);
    mapping->start = bks_read_u64(reader);
    mapping->end = mapping->start + bks_read_u64(reader);
    mapping->offset = bks_read_u64(reader);
    mapping->flags = BKS_MAPPING_CODE;
    if (header.type == RECORD_MMAP2)
        read_identity(reader, header.misc, mapping);
    mapping->path = bks_read_string(reader);
    if ((header.misc & MISC_MODE) == MODE_KERNEL)
        return EVENT_KERNEL_MAP;
    bool is_code = (header.misc & MISC_MODE) == MODE_USER && !(header.misc & MISC_MMAP_DATA);
    return is_code && mapping->start < mapping->end ? EVENT_MAP : EVENT_IGNORED;
}

static void read_family(bks_reader *reader, uint16_t misc, event *e) {
    e->pid = bks_read_u32(reader);
    e->parent_pid = bks_read_u32(reader);
    e->tid = bks_read_u32(reader);
    e->parent_tid = bks_read_u32(reader);
    if ((misc & MISC_FORK_EXEC) && e->pid != e->parent_pid)
        e->parent_pid = 0;
}

static event_kind read_body(bks_reader *reader, record_header header, event *e) {
    switch (header.type) {
    case RECORD_MMAP:
    case RECORD_MMAP2:
        return read_mapping(reader, header, e);
    case RECORD_COMM:
        read_thread(reader, e);
        e->mapping.path = bks_read_string(reader);
        return header.misc & MISC_COMM_EXEC ? EVENT_EXEC : EVENT_NAME;
    case RECORD_FORK:
    case RECORD_EXIT:
        read_family(reader, header.misc, e);
        return header.type == RECORD_FORK ? EVENT_FORK : EVENT_EXIT;
    case RECORD_LOST:
        bks_reader_skip(reader, WORD); /* the event's ID */
        e->count = bks_read_u64(reader);
        return EVENT_LOST;
    case RECORD_LOST_SAMPLES:
        e->count = bks_read_u64(reader);
        return EVENT_LOST_TOTAL;
    case RECORD_SWITCH:
        return header.misc & MISC_SWITCH_OUT ? EVENT_SWITCH_OUT : EVENT_SWITCH_IN;
    default:
        return EVENT_IGNORED;
    }
}

static void read_trailer(bks_span record, const event_layout *layout, event *e) {
    bks_reader reader = bks_reader_over(record);
    bks_reader_seek(&reader, record.size - size_of_words(layout->fields & TRAILER_FIELDS));
    if (layout->fields & FIELD_TID)
        read_thread(&reader, e);
    e->time = read_if(&reader, layout->fields & FIELD_TIME);
}

bool event_decode(const event_layout *layout, bks_span record, event *decoded) {
    bks_reader reader = bks_reader_over(record);
    record_header header;
    bks_read_bytes(&reader, &header, sizeof header);
    *decoded = (event){.mapping.path = ""};
    if (header.type == RECORD_SAMPLE) {
        decoded->kind = EVENT_SAMPLE;
        decoded->in_kernel = (header.misc & MISC_MODE) != MODE_USER;
        read_sample(&reader, layout, decoded);
        return !reader.failed;
    }
    if (layout->has_trailer)
        read_trailer(record, layout, decoded);
    decoded->kind = read_body(&reader, header, decoded);
    return !reader.failed;
}

uint64_t event_id_of(const event_layout *layout, bks_span record) {
    uint64_t fields = layout->fields, at, id = 0;
    record_header header;
    if (!bks_span_copy(record, 0, &header, sizeof header) ||
        !(fields & (FIELD_ID | FIELD_IDENTIFIER)))
        return 0;
    if (fields & FIELD_IDENTIFIER)
        fields = 0;
    if (header.type == RECORD_SAMPLE)
        at = WORD + size_of_words(fields & (FIELD_IP | FIELD_TID | FIELD_TIME | FIELD_ADDR));
    else if (layout->has_trailer)
        at = record.size - WORD - size_of_words(fields & (FIELD_STREAM_ID | FIELD_CPU));
    else
        return 0;
    (void)bks_span_copy(record, at, &id, sizeof id);
    return id;
}
