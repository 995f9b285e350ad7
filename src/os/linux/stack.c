/* Learns the calling thread's stack without pthread_getattr_np(), which allocates and locks.
 *
 * The top is known: libc puts a thread's descriptor above its stack, and the kernel puts AT_RANDOM
 * above the main one. The SP lies on that stack, and not on a fiber's or a signal stack, if every
 * page between the two is readable, since a guard page or a gap ends a stack. */
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "os/linux/guarded.h"
#include "os/self.h"

enum { LARGEST_STACK = 1 << 30 };

/* glibc allocates other TLS models on first use. musl never does, and forbids this one in a
 * library that is loaded late. */
#ifdef __GLIBC__
#define SIGNAL_SAFE_TLS __attribute__((tls_model("initial-exec")))
#else
#define SIGNAL_SAFE_TLS
#endif

/* A handler may interrupt an update, so each field is right whatever the others hold. */
static _Thread_local volatile struct {
    uint64_t top;
    uint64_t verified; /* bytes below the top that are readable */
    uint64_t floor;    /* a page below them that was not, or 0 */
} known SIGNAL_SAFE_TLS;

static uint64_t find_top(uint64_t sp) {
    uint64_t descriptor = bks_address(__builtin_thread_pointer());
    uint64_t main_top = getauxval(AT_RANDOM);
    /* After fork() in another thread, the ids match but the stack is not the main one. */
    bool is_main = syscall(SYS_gettid) == getpid() &&
                   (main_top - sp < LARGEST_STACK || descriptor - sp >= LARGEST_STACK);
    return bks_align_down(is_main ? main_top : descriptor, 16);
}

BKS_NOINLINE static uint64_t explore(uint64_t sp) {
    uint64_t page_end = bks_align_up(sp + 1, BKS_SMALLEST_PAGE);
    if (!known.top)
        known.top = find_top(sp);
    uint64_t top = known.top;
    if (top - sp >= LARGEST_STACK)
        return page_end;
    /* The main stack grows, so a page that was missing may be there now. */
    if (sp < known.floor && !bks_page_is_readable(known.floor))
        return page_end;
    for (uint64_t low = top - known.verified; low > sp;) {
        low = bks_align_down(low - 1, BKS_SMALLEST_PAGE);
        if (!bks_page_is_readable(low)) {
            known.floor = low;
            return page_end;
        }
        known.verified = top - low;
    }
    return top;
}

uint64_t bks_os_stack_top(uint64_t sp) {
    uint64_t top = known.top;
    return BKS_LIKELY(top - sp - 1 < known.verified) ? top : explore(sp);
}
