/* One address space, from a fork or exec to the next exec or its end. */
#ifndef BACKSTAIR_TOOL_PROFILE_PROCESS_H
#define BACKSTAIR_TOOL_PROFILE_PROCESS_H

#include <backstair/unwind.h>

#include "profile/jit_files.h"
#include "profile/machine.h"

enum { RED_ZONE_WORDS = 16, SLOTS_KEPT = 128 };

/* Every region up to this ID had its addresses by this time. */
typedef struct region_mark {
    uint64_t id, since, batch;
} region_mark;

enum { GLANCED_CODE = 64 };

/* Some bytes of a piece of foreign code and of what describes it; see glance.c. */
typedef struct glance {
    uint64_t code, code_size, description, description_size;
    uint8_t first_code[GLANCED_CODE];
    uint64_t first_hash; /* of the description */
    unsigned left;
    bool has_differed, has_come_back;
} glance;

/* What its JIT code has been seen to be; see watch.c. */
typedef struct watch {
    bks_writer sightings;
    bks_map verdicts;
    uint64_t look;        /* counts the times that it was brought up to date */
    uint64_t looked_in;   /* the last batch in which it was brought up to date */
    bool has_foreign;     /* code that is in no file and no registry */
    uint64_t replaced_at; /* when some of that was last seen to go, or 0 */
    bool is_stale;        /* the target needs a refresh */
    size_t registries;
    uint64_t retirements, overlays, quiet_since;
    uint64_t lowest_region, highest_region; /* of the starts so far, or 0 */
    region_mark newest, older; /* the highest ID so far, and the highest before this batch */
} watch;

typedef struct process {
    machine *m;
    uint32_t pid;
    uint64_t born; /* see jit_files_owner */
    size_t thread_count;
    bks_writer mappings; /* of code, by address; a JIT's memory has the path "" */
    bool has_new_mappings, has_jit_memory;
    jit_files *files; /* NULL until needed */

    /* From its first sample on. */
    bks_target *target;
    bks_symbolizer *symbolizer; /* NULL until needed */
    bks_map natives;            /* one more than a frame's ID, by address */
    bks_map images;             /* by the start of a mapping */
    bks_map links;              /* see walk.c */
    int memory;
    bks_map pages; /* what this batch has read of that */
    watch jit;
    bks_map unnamed, blocks; /* see late.c */
    uint64_t reviewed_at;
    bks_map guesses, callers; /* see guesses.c */

    /* The sample that is being walked. */
    uint64_t time, sp;
    bks_span stack;
    uint64_t red_zone[RED_ZONE_WORDS]; /* the words below the SP, from the top */
    uint32_t red_zone_known;
    const bks_frame_layout *kept_guess; /* for the next step, or NULL */
    bool has_guessed;                   /* that step found no table, and no guess that was kept */
    bks_cursor guessed_from;
    uint32_t slot_count;
    uint64_t slots[SLOTS_KEPT]; /* where its return addresses lie */
} process;

/* process.c */

process *process_create(machine *m, uint32_t pid);
void process_destroy(process *p);
void process_inherit(process *child, process *parent, uint64_t time);
void process_map(process *p, bks_mapping mapping);

jit_files *process_files(process *p);
bks_symbolizer *process_symbolizer(process *p);

/* Drops what the target and its symbolizer have read from memory. */
void process_refresh(process *p);

/* Makes its target, and brings that up to date for a sample. */
void process_prepare(process *p, uint64_t time);

static inline const bks_mapping *process_mapping_at(const process *p, uint64_t address) {
    return bks_item_holding(&p->mappings, sizeof(bks_mapping), address);
}

/* memory.c: a process is their context. */
bks_accessors memory_accessors(bks_arch arch);

/* Makes this the stack that the target reads. */
void memory_use_copy(process *p, uint64_t sp, bks_span copy);

/* Reads a live process as it is now. */
bool memory_read_now(const process *p, uint64_t address, void *buffer, size_t size);

/* The same, as it was at some time in this batch. */
bool memory_read_recent(process *p, uint64_t address, void *buffer, size_t size);

/* The kernel's copy of a stack ends at a page that was never touched, as in a large buffer. To read
 * such a page makes it present, for the samples to come. */
void memory_fill_stack(process *p);

/* watch.c */

typedef enum trust {
    TRUST_SURE,
    TRUST_DOUBTED, /* the code was seen only just after the sample */
    TRUST_NONE,    /* other code may have been there, so no walk can go on from it */
    TRUST_RETRY    /* the target was refreshed: start the walk again */
} trust;

/* Call this in each batch, and after new mappings, before the next walk. */
void watch_look(process *p);

/* The frame of an address in a mapping, as of the sample's time. `module` is the JIT's that holds
 * it now, or NULL. */
trust watch_find(process *p, const bks_module *module, uint64_t address, const location **found);

/* What that has found for sure, if it holds for this sample too; or NULL. */
const location *watch_recall(process *p, uint64_t address);

/* Call this between batches. Returns whether it should be called again. */
bool watch_glance(process *p);

void watch_deinit(process *p);

/* glance.c */

glance glance_begin(process *p, const bks_module *module, uint64_t address);
void glance_take(const process *p, glance *g);

/* guesses.c */

const bks_frame_layout *guesses_find(const process *p, const bks_cursor *cursor);

/* The target's describe_frame. */
bks_status guesses_describe(void *context, uint64_t handle, const bks_cursor *cursor,
                            bks_frame_layout *layout);

/* After a step that has set has_guessed. */
void guesses_keep(process *p, const bks_cursor *caller);
void guesses_forget(process *p);

/* late.c */

/* For JIT code that nothing describes yet. NULL if it may have changed since the sample. */
const location *late_frame(process *p, uint64_t address);

/* For another sample of the same batch. */
void late_repeat(process *p, uint64_t address);

/* Names those frames that the JIT's files have told of since, if it is time to look. */
void late_review(process *p, bool is_last);

/* walk.c: adds the sample's frames to the tally's open stack, and closes that. */
stack *walk_sample(process *p, const event *e, const location *thread_label);

#endif
