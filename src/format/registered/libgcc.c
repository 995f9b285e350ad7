/* libgcc keeps an object for each registration (unwind-dw2-fde.h). Its variables have no symbols in
 * a stripped library, so each of them is tried as a root.
 *
 *   up to 12    unseen -> object -> object       in no order, and with no ranges
 *               seen   -> object -> object       falling by first PC; a throw moves them here
 *   from 13     root   -> B-tree of PC ranges -> object                  (unwind-dw2-btree.h)
 *
 *   object -> [sorted vector ->] [array of tables ->] table
 */
#include "base/loop.h"
#include "format/dwarf/constants.h"
#include "format/registered/unwinders.h"

typedef struct object {
    uint64_t first_pc; /* all ones until a throw has looked at the table */
    uint64_t text_base, data_base;
    uint64_t tables;
    uint64_t flags; /* of which the upper half is zero */
    uint64_t next;  /* up to 12 */
} object;

enum { SORTED = 1, FROM_ARRAY = 2, ENCODING_SHIFT = 3 };

typedef struct node_head {
    uint64_t version;
    uint32_t count, type;
} node_head;

typedef struct inner_entry {
    uint64_t last_pc, child;
} inner_entry;

typedef struct leaf_entry {
    uint64_t start, size, object;
} leaf_entry;

enum { INNER, LEAF, FREE };
enum { LOCKED = 1, INNER_ENTRIES = 15, LEAF_ENTRIES = 10, DEEPEST_TREE = 10 };
enum { LOWEST_ADDRESS = 4096 };

static bool may_point(uint64_t word) { return word >= LOWEST_ADDRESS && word % sizeof word == 0; }

static uint8_t encoding_of(const object *o) { return (uint8_t)(o->flags >> ENCODING_SHIFT); }

/* This much outlasts free(), which writes over the first words. */
static bool has_shape(const object *o) {
    uint8_t encoding = encoding_of(o);
    return o->flags <= UINT32_MAX && o->tables >= LOWEST_ADDRESS &&
           (encoding == DW_EH_PE_omit || bks_encoded_size(encoding));
}

static bool is_fresh(const object *o) {
    return o->first_pc == UINT64_MAX && encoding_of(o) == DW_EH_PE_omit && !(o->flags & SORTED);
}

static bks_status scan_array(bks_fde_search *search, uint64_t array, bks_registered_fde *table,
                             bool *is_known) {
    size_t facts = search->witness.count;
    for (; search->visit && !(is_known && *is_known); array += sizeof table->address) {
        BKS_TRY(bks_search_step(search));
        if (!bks_search_read(search, array, &table->address, sizeof table->address))
            return bks_search_note_damage(search);
        if (!table->address)
            break;
        search->witness.count = facts;
        if (facts && !search->has_version)
            bks_witness_add(&search->witness, array, &table->address, sizeof table->address);
        BKS_TRY(bks_scan_registered(search, table, is_known));
    }
    return BKS_OK;
}

static bks_status scan_object(bks_fde_search *search, const object *o) {
    bks_registered_fde table = {
        .address = o->tables, .text_base = o->text_base, .data_base = o->data_base};
    if (o->flags & SORTED) { /* the vector begins with what was registered */
        if (!bks_search_read(search, o->tables, &table.address, sizeof table.address))
            return bks_search_note_damage(search);
        if (!search->has_version)
            bks_witness_add(&search->witness, o->tables, &table.address, sizeof table.address);
    }
    bool is_known = false;
    bool *may_skip = search->has_version ? NULL : &is_known;
    if (o->flags & FROM_ARRAY)
        return scan_array(search, table.address, &table, may_skip);
    return bks_scan_registered(search, &table, may_skip);
}

static bks_status scan_listed(bks_fde_search *search, uint64_t link, uint64_t at, const object *o) {
    search->witness = (bks_witness){0};
    search->listed_object = at;
    search->has_version = false;
    bks_witness_add(&search->witness, link, &at, sizeof at);
    bks_witness_add(&search->witness, at, o, offsetof(object, next));
    return scan_object(search, o);
}

/* An object that was freed a moment ago still leads to the rest of its list. */
static bks_status search_list(bks_fde_search *search, uint64_t link, uint64_t at) {
    bks_loop_check loop = {0};
    bool is_unseen = false;
    for (object o; at; link = at + offsetof(object, next), at = o.next) {
        BKS_TRY(bks_search_step(search));
        if (bks_list_loops(&loop, at) || !bks_search_read(search, at, &o, sizeof o) ||
            !has_shape(&o))
            return bks_search_note_damage(search);
        bks_search_add_to_digest(search, at ^ bks_digest(&o, sizeof o));
        if (is_fresh(&o)) {
            is_unseen = true;
            BKS_TRY(scan_listed(search, link, at, &o));
            continue;
        }
        bool is_seen = encoding_of(&o) != DW_EH_PE_omit;
        search->is_disturbed |= is_unseen || !is_seen;
        if (!is_seen || o.first_pc > search->last)
            continue;
        BKS_TRY(scan_listed(search, link, at, &o));
        if (!is_unseen && o.first_pc <= search->first) /* as in libgcc */
            break;
    }
    return BKS_OK;
}

typedef struct level {
    uint64_t address;
    node_head head;
    uint32_t next;
} level;

static bool is_node(const node_head *head) {
    if (head->type == INNER)
        return head->count && head->count <= INNER_ENTRIES;
    return (head->type == LEAF && head->count <= LEAF_ENTRIES) ||
           (head->type == FREE && head->count <= INNER_ENTRIES);
}

/* A writer that holds the lock may have moved an entry up, and not yet have counted it. */
static bool enter(bks_fde_search *search, uint64_t address, level *node) {
    node_head *head = &node->head;
    node->address = address;
    node->next = 0;
    if (!bks_search_read(search, address, head, sizeof *head) || !is_node(head) ||
        head->type == FREE) {
        search->is_disturbed = true;
        return false;
    }
    bks_search_add_to_digest(search, address ^ head->version * BKS_HASH_FACTOR);
    if (head->version & LOCKED) {
        search->is_disturbed = true;
        head->count += head->count < (head->type == LEAF ? LEAF_ENTRIES : INNER_ENTRIES);
    }
    return true;
}

static bool read_entry(bks_fde_search *search, level *node, void *entry, size_t size) {
    uint64_t address = node->address + sizeof node->head + node->next++ * size;
    bool is_read = bks_search_read(search, address, entry, size);
    search->is_disturbed |= !is_read;
    return is_read;
}

/* Nodes are freed only with the whole tree, and each change gives one a new version. */
static bks_status take_leaf_entry(bks_fde_search *search, uint64_t link, uint64_t root,
                                  level *leaf) {
    leaf_entry entry;
    object o = {0};
    /* A second tree, for deregistration, has each table's own address with a size of 1. */
    if (!read_entry(search, leaf, &entry, sizeof entry) || entry.size == 1 ||
        !bks_search_wants(search, entry.start, entry.start + entry.size))
        return BKS_OK;
    if (!bks_search_read(search, entry.object, &o, offsetof(object, next)) || !has_shape(&o))
        return bks_search_note_damage(search);
    search->witness = (bks_witness){.image = link};
    search->listed_object = 0;
    search->has_version = true;
    if (!(leaf->head.version & LOCKED)) {
        bks_witness_add(&search->witness, link, &root, sizeof root);
        bks_witness_add(&search->witness, leaf->address, &leaf->head.version, sizeof(uint64_t));
    }
    return scan_object(search, &o);
}

/* The next child that may hold a wanted PC, or 0. In a locked node that is any. */
static uint64_t take_inner_entry(bks_fde_search *search, level *node) {
    inner_entry entry;
    if (!read_entry(search, node, &entry, sizeof entry))
        return 0;
    if (node->head.version & LOCKED)
        return entry.child;
    if (entry.last_pc >= search->last)
        node->next = node->head.count;
    return entry.last_pc >= search->first ? entry.child : 0;
}

static bks_status search_tree(bks_fde_search *search, uint64_t link, uint64_t root) {
    level path[DEEPEST_TREE];
    for (size_t depth = enter(search, root, path); depth;) {
        BKS_TRY(bks_search_step(search));
        level *node = &path[depth - 1];
        if (node->next == node->head.count) {
            depth--;
        } else if (node->head.type == LEAF) {
            BKS_TRY(take_leaf_entry(search, link, root, node));
        } else {
            uint64_t child = take_inner_entry(search, node);
            if (child && depth == DEEPEST_TREE)
                return bks_search_note_damage(search);
            depth += child && enter(search, child, &path[depth]);
        }
    }
    return BKS_OK;
}

/* A libgcc that was built for an older glibc keeps these among its variables, for images. */
typedef struct cached_image {
    uint64_t start, end, bias, header_segment, dynamic_segment, next;
} cached_image;

static bool is_cached_image(const bks_fde_search *search, const bks_list_site *site,
                            uint64_t address) {
    cached_image image;
    return bks_fits(address - site->address, sizeof image, site->size) &&
           bks_search_read(search, address, &image, sizeof image) && image.bias <= image.start &&
           image.start < image.end && image.end - image.start <= UINT32_MAX &&
           image.bias < image.header_segment && image.header_segment < image.end &&
           (!image.next || image.next - site->address < site->size);
}

/* The list of unseen objects is the earlier variable in some builds and the later in others. A
 * search that an object slips past gives another digest than the next one. */
bks_status bks_search_libgcc(bks_fde_search *search, const bks_list_site *site) {
    uint64_t root;
    for (uint64_t offset = 0; offset + sizeof root <= site->size; offset += sizeof root) {
        uint64_t link = site->address + offset;
        node_head head;
        BKS_TRY(bks_search_step(search));
        if (!bks_search_read(search, link, &root, sizeof root))
            return BKS_OK;
        if (!may_point(root) || root - site->address < site->size)
            continue;
        if (is_cached_image(search, site, link))
            offset += sizeof(cached_image) - sizeof root;
        else if (!bks_search_read(search, root, &head, sizeof head))
            continue;
        else if (!is_node(&head))
            BKS_TRY(search_list(search, link, root));
        else if (head.type != FREE)
            BKS_TRY(search_tree(search, link, root));
    }
    return BKS_OK;
}
