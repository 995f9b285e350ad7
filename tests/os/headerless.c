/* headerless LIBRARY: deletes the library once it is loaded, and traces from a handler through each
 * function of its `links`. Prints how many traces were right, and the size of the module's table.
 */
#include <backstair/backtrace.h>
#include <backstair/target.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef void link_function(void (*)(void));
extern link_function *const links[] __attribute__((weak));

static void *expected;
static int right;

static void on_signal(int number) {
    void *frames[16];
    bks_stop stop;
    int count = bks_backtrace_from(NULL, frames, 16, &stop);
    (void)number;
    right += stop == BKS_STOP_END_OF_STACK && memmem((void *)frames, (size_t)count * sizeof *frames,
                                                     (void *)&expected, sizeof expected);
}

static void interrupt(void) { raise(SIGUSR1); }

__attribute__((noinline)) static void call(link_function *function) {
    expected = __builtin_return_address(0);
    function(interrupt);
    __asm__ volatile("");
}

int main(int count, char **arguments) {
    link_function *const *list = links;
#ifndef STATIC
    if (count > 1) {
        list = dlsym(dlopen(arguments[1], RTLD_NOW), "links");
        unlink(arguments[1]);
    }
#endif
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    for (int i = 0; list[i]; i++)
        call(list[i]);
    bks_module module;
    uint32_t listed = 0;
    if (bks_target_find_module(bks_target_self(), (uintptr_t)list[0], &module) == BKS_OK &&
        module.sections[BKS_SECTION_EH_FRAME_HDR].size >= 12)
        memcpy(&listed, (const char *)module.sections[BKS_SECTION_EH_FRAME_HDR].data + 8, 4);
    printf("%d %u\n", right, listed);
    return 0;
}
