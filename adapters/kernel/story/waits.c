/* How long a task has waited, and for whose lock.
 *
 * Most kernels do not note in a task which mutex it waits for. But the task keeps a waiter on its
 * stack, and the list of waiters leads round to the lock:
 *
 *   lock: owner, list ──► waiter: list, task ──► waiter: list, task ──► lock */
#include "story/story.h"

enum { MAX_CYCLE = 64, SEARCHED_WORDS = 256, INNER_FRAMES = 8 };

typedef struct lock_kind {
    const char *name;
    const char *functions; /* one of which is among a waiter's inner frames */
    field waiter_list, waiter_task, list, owner;
    uint64_t shared; /* a bit of the owner's word: it is only one of the readers that there were */
} lock_kind;

enum { MUTEX, RWSEM, RT_MUTEX, KIND_COUNT };

typedef struct waiting {
    bool is_known;
    uint8_t kind;
    uint64_t lock;   /* or 0 */
    uint64_t *cycle; /* pids, for free() */
} waiting;

static lock_kind kind_at(const story *self, unsigned index) {
    const fields *has = &self->symbols->fields;
    const lock_kind kinds[KIND_COUNT] = {
        [MUTEX] = {"mutex", "__mutex_lock* __ww_mutex_lock* mutex_lock* ww_mutex_lock*",
                   has->mutex_waiter_list, has->mutex_waiter_task, has->mutex_list,
                   has->mutex_owner, 0},
        [RWSEM] = {"rwsem", "*rwsem_down_* down_read* down_write* __down_read* __down_write*",
                   has->rwsem_waiter_list, has->rwsem_waiter_task, has->rwsem_list,
                   has->rwsem_owner, 1},
        [RT_MUTEX] = {.name = "rt_mutex", .owner = has->rt_mutex_owner}};
    return kinds[index];
}

static waiting *waiting_of(const story *self, const task *which) {
    return self->waits + (which - BKS_ITEMS(self->tasks->all, task));
}

static bool is_linked(virtual_memory *space, uint64_t node) {
    uint64_t next = memory_peek_pointer(space, node);
    uint64_t previous = memory_peek_pointer(space, node + WORD);
    return next != node && !is_user_address(space, next) && !is_user_address(space, previous) &&
           memory_peek_pointer(space, next + WORD) == node &&
           memory_peek_pointer(space, previous) == node;
}

/* The list_head of a waiter in the task's inner frames, or 0. */
static uint64_t find_waiter(const story *self, const task *which, uint64_t sp,
                            const lock_kind *kind) {
    virtual_memory *space = self->symbols->memory;
    uint64_t words[SEARCHED_WORDS];
    size_t count = bks_min(SEARCHED_WORDS, (which->stack + self->symbols->stack_size - sp) / WORD);
    if (!kind->list.size || !kind->waiter_task.size ||
        memory_read(space, sp, words, count * WORD) != BKS_OK)
        return 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t node = sp + i * WORD - kind->waiter_task.offset + kind->waiter_list.offset;
        if (without_tag(space, words[i]) == which->address && is_linked(space, node))
            return node;
    }
    return 0;
}

/* Other things that tasks wait for have waiters of the same shape. */
static bool is_taking(story *self, const task *which, const lock_kind *kind) {
    bks_cursor cursor;
    story_start_walk(self, which, &cursor);
    for (int depth = 0; depth < INNER_FRAMES && bks_cursor_step(&cursor) == BKS_OK &&
                        bks_cursor_at_return_address(&cursor);
         depth++)
        if (matches(story_function_at(self, &cursor), kind->functions))
            return !bks_cursor_guessed(&cursor);
    return false;
}

/* The task whose waiter this is, or NULL for the lock's own list_head. */
static const task *task_waiting_at(const story *self, uint64_t node, const lock_kind *kind) {
    const task *owner = task_with_stack(self->tasks, node);
    uint64_t named =
        peek_pointer(self->symbols->memory, node - kind->waiter_list.offset, kind->waiter_task);
    return owner && named == owner->address ? owner : NULL;
}

/* The lock at the end of the list, or 0. All who wait for it are settled at once, so that a long
 * list is followed once. */
static uint64_t follow_waiters(story *self, uint64_t first, unsigned index) {
    virtual_memory *space = self->symbols->memory;
    const lock_kind kind = kind_at(self, index);
    uint64_t lock = 0;
    size_t count = 0;
    for (uint64_t node = first; is_linked(space, node); count++) {
        const task *waiter = task_waiting_at(self, node, &kind);
        if (!waiter) {
            lock = node - kind.list.offset;
            break;
        }
        waiting *state = waiting_of(self, waiter);
        if (count && state->is_known) {
            lock = state->kind == index ? state->lock : 0;
            break;
        }
        state->is_known = true;
        node = memory_peek_pointer(space, node);
    }
    for (uint64_t node = first; count--; node = memory_peek_pointer(space, node)) {
        const task *waiter = task_waiting_at(self, node, &kind);
        if (waiter) {
            waiting_of(self, waiter)->kind = (uint8_t)index;
            waiting_of(self, waiter)->lock = lock;
        }
    }
    return lock;
}

static void search_stack(story *self, const task *which) {
    bks_thread thread;
    task_describe(self->tasks, which, &thread);
    uint64_t sp =
        without_tag(self->symbols->memory, thread.registers.value[self->arch->tasks.cpu->sp]);
    if (!is_on_stack(self->tasks, which, sp))
        return;
    for (unsigned index = 0; index < KIND_COUNT; index++) {
        const lock_kind kind = kind_at(self, index);
        uint64_t node = find_waiter(self, which, sp, &kind);
        if (node && is_taking(self, which, &kind) && follow_waiters(self, node, index))
            return;
    }
}

static waiting *find_wait(story *self, const task *which) {
    enum { BLOCKER_MUTEX, BLOCKER_SEMAPHORE, BLOCKER_KINDS = 4 };
    waiting *state = waiting_of(self, which);
    if (state->is_known || !which->is_waiting)
        return state;
    state->is_known = true;
    uint64_t blocker_kind = which->blocker % BLOCKER_KINDS;
    if (which->rt_waiter) {
        state->kind = RT_MUTEX;
        state->lock = peek_pointer(self->symbols->memory, which->rt_waiter,
                                   self->symbols->fields.rt_waiter_lock);
    } else if (which->blocker && blocker_kind != BLOCKER_SEMAPHORE) {
        state->kind = blocker_kind == BLOCKER_MUTEX ? MUTEX : RWSEM;
        state->lock = which->blocker - blocker_kind;
    } else {
        search_stack(self, which);
    }
    return state;
}

/* The task that holds what this one waits for, or NULL. */
static const task *find_owner(story *self, const task *which) {
    enum { FLAG_BITS = 7, MUTEX_HANDED_OVER = 4 };
    const waiting *state = find_wait(self, which);
    if (!state->lock || !which->is_waiting)
        return NULL;
    const lock_kind kind = kind_at(self, state->kind);
    uint64_t word = peek_pointer(self->symbols->memory, state->lock, kind.owner);
    const task *owner = task_at(self->tasks, word & ~(uint64_t)FLAG_BITS);
    /* An unlock names the next owner just before it wakes that task. */
    bool is_being_woken = owner == which && state->kind == MUTEX && (word & MUTEX_HANDED_OVER);
    return (word & kind.shared) || is_being_woken ? NULL : owner;
}

static bks_status find_cycle(story *self, const task *which, bks_thread *thread) {
    uint64_t pids[MAX_CYCLE];
    size_t length = 0;
    const task *next = which;
    do {
        pids[length++] = next->pid;
        next = find_owner(self, next);
    } while (next && next != which && length < MAX_CYCLE);
    if (next != which)
        return BKS_OK;
    waiting *state = waiting_of(self, which);
    /* Of the greatest size, since a guest that is not paused may have another cycle next time. */
    if (!state->cycle)
        state->cycle = malloc(sizeof pids);
    if (!state->cycle)
        return BKS_ERROR_NO_MEMORY;
    thread->deadlock = memcpy(state->cycle, pids, length * sizeof *pids);
    thread->deadlock_count = length;
    return BKS_OK;
}

/* From Linux 6.12 a task that has gone to sleep may stay in its run queue for a few ticks. If it is
 * moved to another CPU meanwhile, the time of that move takes the place of its last run. */
static uint64_t time_since_move(const story *self, const task *which) {
    uint64_t moved =
        peek(self->symbols->memory, which->address, self->symbols->fields.task_last_queued);
    return moved && moved < self->latest_clock ? self->latest_clock - moved : 0;
}

/* A task's clock is that of its CPU's run queue, less the time spent in interrupts. That of an idle
 * CPU stands still, so the others bring it up to date. */
static uint64_t time_waited(const story *self, const task *which) {
    virtual_memory *space = self->symbols->memory;
    const fields *has = &self->symbols->fields;
    const cpu_state *cpu = cpu_numbered(self->tasks, which->cpu);
    uint64_t last_run = peek(space, which->address, has->task_last_run);
    if (!cpu)
        return 0;
    if (!last_run)
        return time_since_move(self, which);
    uint64_t clock = peek(space, cpu->queue, has->runqueue_clock);
    uint64_t task_clock = peek(space, cpu->queue, has->runqueue_task_clock);
    if (task_clock < last_run || !clock || clock > self->latest_clock)
        return 0;
    return task_clock - last_run + self->latest_clock - clock;
}

static bks_status prepare(story *self) {
    if (self->waits)
        return BKS_OK;
    self->latest_clock = 0;
    BKS_FOR_EACH (cpu_state, cpu, self->tasks->possible) {
        uint64_t clock =
            peek(self->symbols->memory, cpu->queue, self->symbols->fields.runqueue_clock);
        self->latest_clock = bks_max(self->latest_clock, clock);
    }
    self->waits = calloc(BKS_ITEM_COUNT(self->tasks->all, task) + 1, sizeof *self->waits);
    return self->waits ? BKS_OK : BKS_ERROR_NO_MEMORY;
}

bks_status story_describe_wait(story *self, const task *which, bks_thread *thread) {
    if (!which->is_waiting)
        return BKS_OK;
    BKS_TRY(prepare(self));
    const waiting *state = find_wait(self, which);
    if (state->lock || !strcmp(which->state, "blocked"))
        thread->waited_ns = time_waited(self, which);
    if (!state->lock)
        return BKS_OK;
    thread->lock = state->lock;
    thread->lock_kind = kind_at(self, state->kind).name;
    const task *owner = find_owner(self, which);
    if (!owner)
        return BKS_OK;
    thread->lock_owner = owner->pid;
    thread->lock_owner_name = owner->name;
    return find_cycle(self, which, thread);
}

void story_forget_waits(story *self) {
    for (size_t i = 0; self->waits && i < BKS_ITEM_COUNT(self->tasks->all, task); i++)
        free(self->waits[i].cycle);
    free(self->waits);
    self->waits = NULL;
}
