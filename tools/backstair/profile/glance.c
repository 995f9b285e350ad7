/* Nothing counts the changes to foreign code. If two pieces take turns at one address, each look
 * may find the same one, and the other's samples would get its name:
 *
 *   code      A A A B B B A A A B B B A A A
 *   looks     ^                       ^
 *   glances    ^^ ^  ^   ^      ^
 *
 * A glance reads only a few of the bytes again, so it is cheap enough to take between looks. Bytes
 * that merely change prove nothing, since a JIT may fill them in late. Bytes that change back do,
 * unless they are as few as a patch in the code. */
#include "profile/process.h"

enum { GLANCES = 32, LONGEST_PATCH = 16, MOST_OF_OBJECT = 64 << 10, MOST_OF_TABLE = 4 << 10 };

/* Returns the hash of the description, or 0 if either cannot be read. */
static uint64_t read_both(const process *p, const glance *g, uint8_t *code) {
    uint8_t bytes[MOST_OF_OBJECT];
    bool was_read = memory_read_now(p, g->code, code, g->code_size) &&
                    memory_read_now(p, g->description, bytes, g->description_size);
    return was_read ? tally_hash(bytes, g->description_size) : 0;
}

glance glance_begin(process *p, const bks_module *module, uint64_t address) {
    const bks_section *description = &module->sections[BKS_SECTION_OBJECT];
    uint64_t most = description->data ? MOST_OF_OBJECT : MOST_OF_TABLE;
    if (!description->data)
        description = &module->sections[BKS_SECTION_EH_FRAME];
    glance g = {.code = bks_max(module->start, bks_align_down(address, GLANCED_CODE)),
                .description_size = bks_min(description->size, most),
                .left = GLANCES};
    g.code_size = bks_min(module->end - g.code, GLANCED_CODE);
    /* A table's own entry is at the end, as are the names in most objects. */
    g.description = description->address + description->size - g.description_size;
    g.first_hash = read_both(p, &g, g.first_code);
    p->m->has_new_sighting = true;
    return g;
}

void glance_take(const process *p, glance *g) {
    uint8_t code[GLANCED_CODE] = {0};
    uint64_t hash = read_both(p, g, code);
    unsigned changed = 0;
    for (size_t i = 0; i < g->code_size; i++)
        changed += code[i] != g->first_code[i];
    bool is_same = hash == g->first_hash && changed <= LONGEST_PATCH;
    g->has_come_back |= is_same && g->has_differed;
    g->has_differed |= !is_same;
    g->left -= g->left != 0;
}
