#include "profile/header.h"

enum { FEATURE_BUILD_ID = 2, FEATURE_RELEASE = 4, FEATURE_MACHINE = 6, FEATURE_FOLDER = 24 };
enum { LARGEST_SECTION = 64 << 20, MOST_EVENTS = 4096, MOST_IDS = 1 << 22, SHORTEST_EVENT = 64 };

typedef struct section {
    uint64_t offset, size;
} section;

typedef struct file_header {
    char magic[8];
    uint64_t size, event_size;
    section events, data, unused;
    uint64_t features[4];
} file_header;

static void add_event(header *h, bks_span attributes, bks_span ids) {
    size_t count = BKS_ITEM_COUNT(h->layouts, event_layout);
    if (count == MOST_EVENTS)
        return;
    *(event_layout *)cli_append(&h->layouts, sizeof(event_layout)) = event_layout_of(attributes);
    bks_reader reader = bks_reader_over(ids);
    while (bks_reader_left(&reader) >= sizeof(uint64_t) && h->layout_ids.count < MOST_IDS)
        tally_put(&h->layout_ids, bks_read_u64(&reader), bks_pointer(count + 1));
}

void header_add_event(header *h, bks_span body) {
    uint32_t size = 0;
    bks_reader reader = bks_reader_over(body);
    (void)bks_span_copy(body, sizeof size, &size, sizeof size);
    bks_span attributes = bks_read_span(&reader, bks_max(size, SHORTEST_EVENT));
    if (!reader.failed)
        add_event(h, attributes, bks_reader_rest(&reader));
}

void header_add_build_id(header *h, uint16_t misc, bks_span body) {
    enum { LONGEST = 20, FIELD_SIZE = 24, MISC_HAS_SIZE = 1 << 15 };
    bks_reader reader = bks_reader_over(body);
    (void)bks_read_u32(&reader); /* a pid */
    bks_span id = bks_read_span(&reader, FIELD_SIZE);
    const char *path = bks_read_string(&reader);
    if (reader.failed)
        return;
    bks_span *kept = cli_allocated(bks_scratch_take(&h->pool, sizeof *kept + LONGEST));
    kept->size = misc & MISC_HAS_SIZE ? bks_min(id.data[LONGEST], LONGEST) : LONGEST;
    kept->data = memcpy(kept + 1, id.data, LONGEST);
    tally_put(&h->build_ids, bks_hash_bytes(path, strlen(path)), kept);
}

bks_span header_build_id(const header *h, const char *path) {
    const bks_span *id = bks_map_get(&h->build_ids, bks_hash_bytes(path, strlen(path)));
    return id ? *id : (bks_span){NULL, 0};
}

static void add_build_ids(header *h, bks_span list) {
    record_header head;
    for (bks_reader reader = bks_reader_over(list); bks_reader_left(&reader);) {
        bks_read_bytes(&reader, &head, sizeof head);
        bks_span body = bks_read_span(&reader, head.size - sizeof head);
        if (body.data)
            header_add_build_id(h, head.misc, body);
    }
}

static void add_feature(header *h, uint64_t kind, bks_span bytes) {
    const char *string = bks_span_string(bytes, sizeof(uint32_t));
    if (kind == FEATURE_BUILD_ID)
        add_build_ids(h, bytes);
    else if (kind == FEATURE_RELEASE && !h->release)
        h->release = bks_scratch_string(&h->pool, string);
    else if (kind == FEATURE_MACHINE && !h->machine)
        h->machine = bks_scratch_string(&h->pool, string);
}

void header_add_feature(header *h, bks_span body) {
    bks_reader reader = bks_reader_over(body);
    uint64_t kind = bks_read_u64(&reader);
    add_feature(h, kind, bks_reader_rest(&reader));
}

/* For an input that is at its start. A pipe gives only what is near. The bytes last until the next
 * call. */
static bks_span look_at(input *in, section part) {
    bks_span all = in->mapped, bytes = {NULL, 0};
    if (!all.size && bks_fits(part.offset, part.size, LARGEST_SECTION))
        all = input_peek(in, part.offset + part.size);
    (void)bks_span_slice(all, part.offset, part.size, &bytes);
    return bytes;
}

static bool read_events(header *h, input *in, const file_header *head) {
    enum { ATTRIBUTES_READ = 128 };
    if (head->event_size < SHORTEST_EVENT + sizeof(section))
        return false;
    uint64_t count = bks_min(head->events.size / head->event_size, MOST_EVENTS);
    for (uint64_t i = 0, id_bytes = 0; i < count; i++) {
        uint8_t attributes[ATTRIBUTES_READ];
        section ids;
        bks_span entry =
            look_at(in, (section){head->events.offset + i * head->event_size, head->event_size});
        size_t size = bks_min(head->event_size - sizeof ids, sizeof attributes);
        if (!bks_span_copy(entry, head->event_size - sizeof ids, &ids, sizeof ids) ||
            !bks_span_copy(entry, 0, attributes, size))
            return false;
        ids.size = bks_min(ids.size, LARGEST_SECTION - id_bytes);
        id_bytes += ids.size;
        add_event(h, (bks_span){attributes, size}, look_at(in, ids));
    }
    return count != 0;
}

/* A table after the records has a section for each bit that is set. */
static void read_features(header *h, input *in, uint64_t features) {
    section entry = {h->data_end, sizeof(section)}, part;
    for (; features && bks_lowest_bit(features) <= FEATURE_MACHINE; features &= features - 1) {
        if (bks_span_copy(look_at(in, entry), 0, &part, sizeof part))
            add_feature(h, bks_lowest_bit(features), look_at(in, part));
        entry.offset += sizeof(section);
    }
}

static const char *judge_magic(bks_span start) {
    if (!start.size)
        return "it is empty";
    if (bks_span_starts_with(start, "2ELIFREP"))
        return "it was recorded on a big-endian machine, which is not supported";
    if (bks_span_starts_with(start, "\x1f\x8b") ||
        bks_span_starts_with(start, "\x28\xb5\x2f\xfd") ||
        bks_span_starts_with(start, "\3757zXZ") || bks_span_starts_with(start, "BZh"))
        return "it is compressed as a whole; unpack it first";
    if (!bks_span_starts_with(start, "PERFILE2"))
        return "it is not a recording of perf's; to run a program, put -- before it";
    return NULL;
}

const char *header_read(header *h, input *in) {
    enum { PIPE_HEADER_SIZE = 16 };
    static const char cut[] = "its header is cut short or damaged";
    file_header head = {0};
    bks_span start = input_peek(in, sizeof head);
    const char *problem = judge_magic(start);
    if (problem)
        return problem;
    memcpy(&head, start.data, start.size);
    h->data_end = UINT64_MAX;
    if (head.size == PIPE_HEADER_SIZE)
        return input_seek(in, PIPE_HEADER_SIZE) ? NULL : cut;
    if (start.size < sizeof head || !read_events(h, in, &head))
        return cut;
    if (head.features[0] & BKS_BIT(FEATURE_FOLDER))
        return "it is a part of a folder from perf record --threads; record without that";
    /* perf gives the size only when it ends. */
    h->is_unfinished = !head.data.size || !bks_add(head.data.offset, head.data.size, &h->data_end);
    if (h->is_unfinished)
        h->data_end = UINT64_MAX;
    else if (in->mapped.size)
        read_features(h, in, head.features[0]);
    return input_seek(in, head.data.offset) ? NULL : cut;
}

event_layout *header_layout_of(const header *h, bks_span record) {
    event_layout *layouts = BKS_ITEMS(h->layouts, event_layout);
    if (BKS_ITEM_COUNT(h->layouts, event_layout) < 2)
        return layouts;
    uint64_t number = bks_address(bks_map_get(&h->layout_ids, event_id_of(layouts, record)));
    return number ? &layouts[number - 1] : layouts;
}

void header_deinit(header *h) {
    bks_writer_deinit(&h->layouts);
    bks_map_deinit(&h->layout_ids, NULL);
    bks_map_deinit(&h->build_ids, NULL);
    bks_scratch_deinit(&h->pool);
}
