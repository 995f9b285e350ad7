/* A C++ throw through one of 50,000 functions, against one __register_frame() for each. */
#include "jit/jit.h"
#include "measure.h"
#include "publish/contents.h"
#include "support/thrower.h"

enum { COUNT = 50000, THROWS = 500 };

void __register_frame(const void *frames);
void __deregister_frame(const void *frames);

typedef struct times {
    double first, later, after_commit;
} times;

static void *code[COUNT];

static const void *frames_of(void *address) {
    return bks_record_frames(&bks_entry_find(bks_address(address))->record).section.data;
}

static double time_throw(void *through) {
    void *const list[] = {(void *)throw_now};
    double start = nanoseconds();
    require(catches((relay_code)through, list), "nothing was caught");
    return nanoseconds() - start;
}

static void measure(bool one_by_one, times *best) {
    bks_jit *jit = relay_jit(0, one_by_one ? BKS_PUBLISH_UNWINDER : 0);
    double after_commit = 0;
    for (size_t i = 0; i < COUNT; i++) {
        code[i] = add_numbered(jit, i).code.address;
        if (one_by_one)
            __register_frame(frames_of(code[i]));
        if (i == COUNT - THROWS - 1)
            keep_best(&best->first, time_throw(code[0]));
        else if (i >= COUNT - THROWS)
            after_commit += time_throw(code[i]);
    }
    keep_best(&best->after_commit, after_commit / THROWS);
    uint64_t seed = 1;
    double later = 0;
    for (int i = 0; i < THROWS; i++)
        later += time_throw(code[random_below(&seed, COUNT)]);
    keep_best(&best->later, later / THROWS);
    for (size_t i = COUNT; one_by_one && i-- > 0;)
        __deregister_frame(frames_of(code[i]));
    bks_jit_destroy(jit);
}

static void report(const char *what, double ours, double theirs) {
    printf("%-26s %9.1f us, one by one %9.1f us: %.1f times as fast\n", what, ours / 1e3,
           theirs / 1e3, theirs / ours);
}

int main(void) {
    times ours = {0};
    times theirs = {0};
    measure(false, &ours);
    measure(true, &theirs); /* once: its first throw takes seconds */
    measure(false, &ours);
    report("first throw", ours.first, theirs.first);
    report("later throws", ours.later, theirs.later);
    report("a throw after each commit", ours.after_commit, theirs.after_commit);
    return 0;
}
