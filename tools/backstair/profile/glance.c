/* Nothing counts the changes to foreign code. If two pieces take turns at one address, each look
 * may find the same one, and the other's samples would get its name:
 *
 *   code      A A A B B B A A A B B B A A A
 *   looks     ^                       ^
 *   glances    ^^ ^  ^   ^      ^
 *
 * A glance reads only a few of the bytes again, so it is cheap enough to take between looks. Bytes
 * that merely change prove nothing, since JITs patch their code. Bytes that change back do. */
#include "profile/process.h"

enum { GLANCES = 16, MOST_CODE = 256, MOST_DESCRIPTION = 4096 };

static uint64_t read_hash(const process *p, const glance *g) {
    uint8_t bytes[MOST_CODE + MOST_DESCRIPTION];
    bool was_read = memory_read_now(p, g->code, bytes, g->code_size) &&
                    memory_read_now(p, g->description, bytes + g->code_size, g->description_size);
    return was_read ? tally_hash(bytes, g->code_size + g->description_size) : 0;
}

glance glance_begin(process *p, const bks_module *module, uint64_t address) {
    const bks_section *description = &module->sections[BKS_SECTION_OBJECT];
    if (!description->data)
        description = &module->sections[BKS_SECTION_EH_FRAME];
    glance g = {.code = bks_max(module->start, bks_align_down(address, MOST_CODE)),
                .description_size = bks_min(description->size, MOST_DESCRIPTION),
                .left = GLANCES};
    g.code_size = bks_min(module->end - g.code, MOST_CODE);
    /* An object's names and a table's own entry are at the end. */
    g.description = description->address + description->size - g.description_size;
    g.first = read_hash(p, &g);
    p->m->has_new_sighting = true;
    return g;
}

void glance_take(const process *p, glance *g) {
    bool is_same = read_hash(p, g) == g->first;
    g->has_come_back |= is_same && g->has_differed;
    g->has_differed |= !is_same;
    g->left -= g->left != 0;
}
